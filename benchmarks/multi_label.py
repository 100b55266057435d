"""Several labels an image: a fit on every training image, on a few, and names alone.

python benchmarks/multi_label.py DATA/ucmerced-multi-label [REPORT.html]
"""

import logging
import sys
from pathlib import Path

from skyshot import Classifier

FIGURES = ("mean_average_precision", "f1", "macro_f1", "exact_match", "calibration_error")


def main(folder, report=None):
    logging.getLogger("skyshot").setLevel(logging.ERROR)
    train, test = Path(folder, "train.csv"), Path(folder, "test.csv")
    fitted = Classifier(multi_label=True).fit(train)
    models = {
        "all 210 images": fitted,
        "the same, no glossary": Classifier(multi_label=True, settings={"glossary": False}).fit(train),
        "2 shots": Classifier(multi_label=True, shots=2).fit(train),
        "names alone": Classifier(multi_label=True).with_classes(fitted.classes_),
    }
    print("model", *FIGURES, sep=" | ")
    for name, model in models.items():
        summary = model.evaluate(test, report=report if model is fitted else None, overwrite=True)
        print(name, *(f"{summary[key]:.2f}" for key in FIGURES), sep=" | ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
