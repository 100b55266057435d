"""The benchmark runs behind docs/results.md. Runs those whose result file is missing.

python benchmarks/experiments.py DATA [JOBS]
"""

import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent


def methods(names):
    return " ".join(f"--method {name}" for name in names.split())


# The two papers' baselines, in the settings that each paper gives them.
SHIP_BASELINES = f"{methods('coop cocoop')} --set context_tokens=16 --set context="
PLAIN = methods("zero-shot layer-probe")
ONE_PROMPT = "--method zero-shot --set 'template=a centered satellite photo of {}.'"
EUROSAT_16 = "base-to-new DATA/eurosat --shots 16"
EUROSAT_4 = "base-to-new DATA/eurosat --shots 4 --backbone ViT-B/16 --backbone RN50"
RSICD, FGSC = "base-to-new DATA/rsicd --shots 16", "base-to-new DATA/fgsc23 --shots 4"
TRANSFER = (
    "DATA/rsicd --target DATA/ucmerced --target DATA/resisc45-12 --match benchmarks/shared_classes.csv "
    "--shots 4 --seeds 1"
)
UNIT_FROG = "--method frogdognet --set unit_alignment=true"
SHORT_FROG = f"{UNIT_FROG} --set epochs=10"
CLOSED = "few-shot DATA/eurosat --shots 16 --seeds 1"
SHIP_ABLATION = f"{FGSC} --seeds 1 --method ship-prompt --set epochs=30"
FROG_ABLATION = f"base-to-new DATA/rsicd --shots 4 --seeds 1 {UNIT_FROG}"

EXPERIMENTS = {
    "eurosat-baselines": f"{EUROSAT_16} --seeds 1 "
    + methods("coop cocoop clip-adapter prograd kgcoop applenet stylip tip-adapter frogdognet ship-prompt")
    + " --set unit_alignment=true",
    "eurosat-maple": f"{EUROSAT_16} --seeds 1 --method maple",
    "eurosat-one-prompt": f"{EUROSAT_16} --seeds 1 {ONE_PROMPT}",
    "eurosat-closed-set": f"{CLOSED} {methods('erm dann linear-probe')}",
    "rsicd-frogdognet": f"{RSICD} --seeds 1 --method frogdognet",
    "rsicd-frogdognet-unit": f"{RSICD} {UNIT_FROG}",
    "fgsc23-ship-prompt": f"{FGSC} --method ship-prompt",
    "rsicd-baselines": f"{RSICD} {methods('coop cocoop')}",
    "eurosat-4-ship-prompt": f"{EUROSAT_4} --method ship-prompt {PLAIN}",
    "rsicd-cross-dataset": f"cross-dataset {TRANSFER} {PLAIN} --method coop",
    "fgsc23-baselines": f"{FGSC} {SHIP_BASELINES}",
    "rsicd-alignment": f"{FROG_ABLATION} --sweep alignment=0,0.5",
    "eurosat-4-baselines": f"{EUROSAT_4} {SHIP_BASELINES}",
    "rsicd-domain": f"domain {TRANSFER} {PLAIN} {methods('coop erm dann')}",
    "fgsc23-ablation": f"{SHIP_ABLATION} --sweep hierarchy=true,false --sweep prior=true,false",
    "rsicd-no-fourier": f"{FROG_ABLATION} --set fourier=false",
    "eurosat-clip-lora": f"{EUROSAT_16} --seeds 1 --method clip-lora --set epochs=3",
    "rsicd-cross-dataset-frogdognet": f"cross-dataset {TRANSFER} {SHORT_FROG}",
    "rsicd-domain-frogdognet": f"domain {TRANSFER} {SHORT_FROG}",
    "eurosat-base-to-new": f"{EUROSAT_16} {PLAIN}",
    "rsicd-base-to-new": f"{RSICD} {PLAIN}",
    "fgsc23-base-to-new": f"{FGSC} {PLAIN}",
    "eurosat-no-glossary": f"{EUROSAT_16} {PLAIN} --set glossary=false",
    "rsicd-no-glossary": f"{RSICD} {PLAIN} --set glossary=false",
    "fgsc23-no-glossary": f"{FGSC} {PLAIN} --set glossary=false",
    "eurosat-transductive": f"{EUROSAT_16} --transductive",
    "eurosat-few-shot": "few-shot DATA/eurosat --shots 1 --shots 4 --shots 16",
    "rsicd-few-shot": "few-shot DATA/rsicd --shots 1 --shots 4 --shots 16",
    "eurosat-fast": "few-shot DATA/eurosat --shots 1 --shots 4 --shots 16 --speed fast",
    "eurosat-base-to-new-fast": f"{EUROSAT_16} --speed fast",
    "rsicd-fast": "few-shot DATA/rsicd --shots 16 --speed fast",
    "fgsc23-fast": "few-shot DATA/fgsc23 --shots 16 --speed fast",
    "fgsc23-few-shot": "few-shot DATA/fgsc23 --shots 4 --shots 16",
}


def result_file(name):
    return HERE / "results" / f"{name}.json"


def main(data, jobs=1):
    # Small networks use a core each better than they share several.
    environment = os.environ | {"OMP_NUM_THREADS": str(max(1, os.cpu_count() // int(jobs)))}

    def run(name):
        words = [word.replace("DATA", str(Path(data).absolute())) for word in shlex.split(EXPERIMENTS[name])]
        command = [sys.executable, "-m", "skyshot", "benchmark", *words, "-o", result_file(name).absolute()]
        return subprocess.run(command, cwd=HERE.parent, env=environment).returncode

    with ThreadPoolExecutor(int(jobs)) as pool:
        sys.exit(any(list(pool.map(run, [name for name in EXPERIMENTS if not result_file(name).exists()]))))


if __name__ == "__main__":
    main(*sys.argv[1:])
