"""Times trusseg beside nnU-Net v2 in 2D, in turns on the same cores: loaded, and as whole commands. Linux only.

nnU-Net gets an environment of its own in WORK, and plans its network on DATA. Untrained weights serve for timing.
The scans are SCAN and those of `scans.py`. Run it on an idle machine.
"""

import json
import os
import shutil
import subprocess
import sys
import venv
from argparse import ArgumentParser
from pathlib import Path
from statistics import median

import numpy as np
from scans import SPACINGS_MM, size_of, timed_scan
from timing import AVX2, measure, print_table

from trusseg.io import read_image, write_nifti
from trusseg.io.dataset import read_sound_cases

DATASET = "Dataset001_Prostate"
MODEL = Path("results", DATASET, "nnUNetTrainer__nnUNetPlans__2d")
FASTEST = ["-f", "0", "--disable_tta", "-step_size", "1", "-npp", "0", "-nps", "0"]
RUNS = 5
UNTRAINED = """
import json, pathlib, sys, torch
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

model = pathlib.Path(sys.argv[1])
plans = PlansManager(str(model / "plans.json"))
network = nnUNetTrainer.build_network_architecture(plans, plans.get_configuration("2d"), 1, 2, False)
state = {"trainer_name": "nnUNetTrainer", "init_args": {"configuration": "2d"}}
state["inference_allowed_mirroring_axes"] = (0, 1)
for fold in range(5):
    (model / f"fold_{fold}").mkdir(exist_ok=True)
    torch.save({**state, "network_weights": network.state_dict()}, model / f"fold_{fold}" / "checkpoint_final.pth")
"""


def folders_in(work: Path) -> dict[str, str]:
    return {f"nnUNet_{name}": str(work / name) for name in ("raw", "preprocessed", "results")}


def nnunet(work: Path, program: str, *words: object) -> None:
    command = [work / "env" / "bin" / program, *map(str, words)]
    subprocess.run(command, env=os.environ | folders_in(work), check=True, stdout=subprocess.DEVNULL)


def prepare(data: Path, work: Path) -> None:
    raw, model = work / "raw" / DATASET, work / MODEL
    if (model / "fold_4" / "checkpoint_final.pth").exists():
        return
    venv.create(work / "env", with_pip=True)
    nnunet(work, "pip", "install", "torch==2.13.0")
    nnunet(work, "pip", "install", "torch==2.13.0", "nnunetv2==2.8.1")
    for folder in (work / "env").glob("lib/*/site-packages/nnunetv2/training/nnUNetTrainer/primus"):
        shutil.rmtree(folder)  # It imports torchvision, which does not load beside every build of PyTorch.
    count = 0
    for count, case in enumerate(read_sound_cases(data), 1):
        write_nifti(raw / "imagesTr" / f"{count}_0000.nii.gz", case.image.voxels, case.image.grid)
        write_nifti(raw / "labelsTr" / f"{count}.nii.gz", case.mask.voxels.astype(np.uint8), case.image.grid)
    description = {"channel_names": {"0": "US"}, "labels": {"background": 0, "prostate": 1}, "file_ending": ".nii.gz"}
    (raw / "dataset.json").write_text(json.dumps({**description, "numTraining": count}))
    nnunet(work, "nnUNetv2_plan_and_preprocess", "-d", 1, "--no_pp", "-npfp", 2)
    model.mkdir(parents=True, exist_ok=True)
    shutil.copy(raw / "dataset.json", model)
    shutil.copy(work / "preprocessed" / DATASET / "nnUNetPlans.json", model / "plans.json")
    nnunet(work, "python", "-c", UNTRAINED, model)


def compared(ours: list[float], theirs: list[float]) -> str:
    """The medians and their ratio, and the lowest ratio of any one turn."""
    worst = min(their / our for our, their in zip(ours, theirs, strict=True))
    return f"{median(ours):.2f} against {median(theirs):.2f}: {median(theirs) / median(ours):.1f} ({worst:.1f})"


def loaded(work: Path, scans: list[Path], limit: dict[str, str]) -> list[str]:
    """A cell for each scan. The first call on a scan is not counted."""
    script = Path(__file__).with_name("loaded.py")
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | folders_in(work) | limit}

    def ask(process: subprocess.Popen, scan: Path) -> float:
        print(scan, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    with (
        subprocess.Popen([sys.executable, script], text=True, **options) as ours,
        subprocess.Popen([work / "env/bin/python", script, work / MODEL], text=True, **options) as theirs,
    ):
        turns = [[(ask(ours, scan), ask(theirs, scan)) for _ in range(1 + RUNS)] for scan in scans]
    return [compared(*zip(*each[1:], strict=True)) for each in turns]


def whole(work: Path, scan: Path, limit: dict[str, str], mode: list[str], runs: int) -> str:
    """The cell for one scan, which is alone in its folder. trusseg also writes its report."""
    ours = [sys.executable, "-m", "trusseg", "predict", scan, "-o", work / "out", "--device", "cpu"]
    theirs = [work / "env/bin/nnUNetv2_predict", "-i", scan.parent, "-o", work / "out", "-d", 1, "-c", "2d"]
    theirs += ["-device", "cpu", "--disable_progress_bar", *mode]

    def once(command: list[object]) -> float:
        shutil.rmtree(work / "out", ignore_errors=True)
        return measure(command, work, folders_in(work) | limit).seconds

    return compared(*zip(*[(once(ours), once(theirs)) for _ in range(runs)], strict=True))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    for name in ("data", "scan", "work"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    work = options.work.absolute()
    prepare(options.data, work)
    images = [read_image(options.scan), *(timed_scan(shape)[0] for shape in SPACINGS_MM)]
    scans = [work / "in" / str(number) / "scan_0000.nii.gz" for number in range(len(images))]
    for scan, image in zip(scans, images, strict=True):
        write_nifti(scan, image.voxels, image.grid)
    columns = {
        "Loaded": loaded(work, scans, {}),
        "Loaded, AVX2": loaded(work, scans, AVX2),
        "Whole command": [whole(work, scan, {}, FASTEST, RUNS) for scan in scans],
        "Whole command, AVX2": [whole(work, scan, AVX2, FASTEST, 1) for scan in scans],
    }
    sizes = list(map(size_of, images))
    print("trusseg's seconds against those of nnU-Net's fastest mode: the ratio of the medians (the lowest of any run)")
    print_table("Scan", {name: dict(zip(sizes, cells, strict=True)) for name, cells in columns.items()})
    print(f"Whole command on {sizes[0]}, with nnU-Net's defaults: {whole(work, scans[0], {}, [], 1)}")


if __name__ == "__main__":
    main()
