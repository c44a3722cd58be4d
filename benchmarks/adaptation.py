"""Fine-tuning to another probe: train on endfire_* alone, adapt on three sidefire_* patients, score on unseen ones.

DATA holds train/ and test/. The first step takes long, and is kept in WORK, so give each method its own.
"""

import shutil
import time
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from common import run_trusseg, score, write_cases

from trusseg import Segmenter
from trusseg.bundle import SHIPPED
from trusseg.io.dataset import read_sound_cases


def main() -> None:
    """Train, adapt, and print the three models' Dice on the unseen patients."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--method", choices=SHIPPED, default="ensemble")
    options = parser.parse_args()
    work, train = options.work, list(read_sound_cases(options.data / "train"))
    sidefire = [case for case in train if case.name.startswith("sidefire")]
    three = list({case.patient: case for case in reversed(sidefire)}.values())[-3:]
    if not (work / "base" / "configs" / "metadata.json").exists():
        write_cases(work / "endfire", [case for case in train if case.name.startswith("endfire")])
        run_trusseg("train", work / "endfire", "-o", work / "base", "--epochs", 5, "--method", options.method)
    write_cases(work / "three", three)
    shutil.rmtree(work / "adapted", ignore_errors=True)
    start = time.perf_counter()
    run_trusseg("train", work / "three", "-o", work / "adapted", "--from", work / "base")
    print(f"Fine-tuned on {', '.join(case.name for case in three)} in {time.perf_counter() - start:.0f} s")

    unseen = [case for case in read_sound_cases(options.data / "test") if case.name.startswith("sidefire")]
    means = []
    models = {"endfire only": work / "base", "adapted": work / "adapted", "shipped": options.method}
    for name, model in models.items():
        segmenter = Segmenter(model)
        dices = [score(case, segmenter(case.image)).row["dice"] for case in unseen]
        means.append(np.mean(dices))
        print(f"{name}: Dice {means[-1]:.1f}", np.round(dices, 1))
    print(f"Gap recovered: {(means[1] - means[0]) / (means[2] - means[0]):.0%}")


if __name__ == "__main__":
    main()
