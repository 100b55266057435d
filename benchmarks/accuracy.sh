#!/usr/bin/env bash
# Makes the result files behind docs/results.md:  bash benchmarks/accuracy.sh DATA [probe] [papers]
set -euo pipefail
data=$1
parts=${*:2}

run() {
  skyshot benchmark "$2" "$data/$3" "${@:4}" --overwrite -o "$(dirname "$0")/results/$3-$1.json"
}

if [[ ${parts:-probe} == *probe* ]]; then
  run few-shot few-shot eurosat --shots 1 --shots 4 --shots 16
  run few-shot few-shot fgsc23 --shots 4 --shots 16
  run few-shot few-shot rsicd --shots 1 --shots 4 --shots 16
  for set in eurosat:16 fgsc23:4 rsicd:16; do
    name=${set%:*} shots=${set#*:}
    run base-to-new base-to-new "$name" --shots "$shots" --method layer-probe --method zero-shot
    run no-glossary base-to-new "$name" --shots "$shots" --method layer-probe --method zero-shot --set glossary=false
  done
  run transductive base-to-new eurosat --transductive
fi
if [[ ${parts:-papers} == *papers* ]]; then
  run frogdognet base-to-new rsicd --method frogdognet --shots 16 --seeds 1
  run ship-prompt base-to-new fgsc23 --method ship-prompt --shots 4 --seeds 1
fi
