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
AUTO = "--precision auto"
BOTH = f"--backbone ViT-B/16 --backbone best {AUTO}"
PLAIN = f"{methods('zero-shot layer-probe')} {BOTH}"
DINO_SHIP = "--set prior_encoder=timm/vit_small_patch14_dinov2.lvd142m"
ONE_PROMPT = "--method zero-shot --set 'template=a centered satellite photo of {}.'"
THREE_SHOTS = "--shots 1 --shots 4 --shots 16"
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
SHIP_ABLATION = f"{FGSC} --seeds 1 --method ship-prompt {DINO_SHIP} --set epochs=30"
FROG_ABLATION = "base-to-new DATA/rsicd --shots 4 --seeds 1 --method frogdognet"

EXPERIMENTS = {
    "eurosat-few-shot": f"few-shot DATA/eurosat {THREE_SHOTS} {BOTH}",
    "rsicd-few-shot": f"few-shot DATA/rsicd {THREE_SHOTS} {BOTH}",
    "fgsc23-few-shot": f"few-shot DATA/fgsc23 --shots 4 --shots 16 {BOTH}",
    "eurosat-base-to-new": f"{EUROSAT_16} {PLAIN}",
    "rsicd-base-to-new": f"{RSICD} {PLAIN}",
    "fgsc23-base-to-new": f"{FGSC} {PLAIN}",
    "eurosat-glossary": f"{EUROSAT_16} {BOTH} --set glossary=true",
    "rsicd-glossary": f"{RSICD} {BOTH} --set glossary=true",
    "fgsc23-glossary": f"{FGSC} {BOTH} --set glossary=true",
    "rsicd-cross-dataset": f"cross-dataset {TRANSFER} {PLAIN} --sweep glossary=false,true",
    "rsicd-domain": f"domain {TRANSFER} {PLAIN}",
    "eurosat-transductive": f"{EUROSAT_16} --transductive {AUTO}",
    "eurosat-fast": f"few-shot DATA/eurosat {THREE_SHOTS} --speed fast {AUTO}",
    "eurosat-base-to-new-fast": f"{EUROSAT_16} --speed fast {AUTO}",
    "rsicd-fast": f"few-shot DATA/rsicd --shots 16 --speed fast {AUTO}",
    "fgsc23-fast": f"few-shot DATA/fgsc23 --shots 16 --speed fast {AUTO}",
    "rsicd-frogdognet": f"{RSICD} --method frogdognet",
    "rsicd-frogdognet-unit": f"{RSICD} {UNIT_FROG}",
    "rsicd-alignment": f"{FROG_ABLATION} --sweep alignment=0,0.5",
    "rsicd-no-fourier": f"{FROG_ABLATION} --set fourier=false",
    "rsicd-cross-dataset-frogdognet": f"cross-dataset {TRANSFER} {SHORT_FROG}",
    "rsicd-domain-frogdognet": f"domain {TRANSFER} {SHORT_FROG}",
    "fgsc23-ship-prompt": "base-to-new DATA/fgsc23 --shots 1 --shots 2 --shots 4 --shots 6 --seeds 1 "
    "--method ship-prompt",
    "fgsc23-ship-prompt-dino": f"{FGSC} --method ship-prompt {DINO_SHIP}",
    "fgsc23-ablation": f"{SHIP_ABLATION} --sweep hierarchy=true,false --sweep prior=true,false",
    "eurosat-4-ship-prompt": f"{EUROSAT_4} --method ship-prompt {DINO_SHIP}",
    "eurosat-baselines": f"{EUROSAT_16} --seeds 1 "
    + methods("coop cocoop prograd kgcoop applenet stylip tip-adapter frogdognet ship-prompt")
    + f" --set unit_alignment=true {DINO_SHIP}",
    "eurosat-clip-adapter": f"{EUROSAT_16} --seeds 1 --method clip-adapter {AUTO}",
    "eurosat-maple": f"{EUROSAT_16} --seeds 1 --method maple",
    "eurosat-one-prompt": f"{EUROSAT_16} --seeds 1 {ONE_PROMPT}",
    "eurosat-closed-set": f"{CLOSED} {methods('erm dann linear-probe')}",
    "eurosat-4-baselines": f"{EUROSAT_4} {SHIP_BASELINES}",
    "rsicd-baselines": f"{RSICD} {methods('coop cocoop')}",
    "fgsc23-baselines": f"{FGSC} {SHIP_BASELINES}",
    "rsicd-cross-dataset-baselines": f"cross-dataset {TRANSFER} --method coop",
    "rsicd-domain-baselines": f"domain {TRANSFER} {methods('coop erm dann')}",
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
