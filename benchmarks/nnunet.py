"""Times `trusseg predict` beside nnU-Net v2 in 2D, on the same cores. Run it on an idle machine.

nnU-Net gets an environment of its own in WORK, and plans its network on DATA. Untrained weights serve for timing.
The scans are SCAN and a phantom of a clinical size.
"""

import json
import os
import shutil
import subprocess
import venv
from argparse import ArgumentParser
from functools import partial
from pathlib import Path

import numpy as np
from common import best_of, run_trusseg

from trusseg.io import image_from_array, read_image, write_nifti
from trusseg.io.dataset import read_sound_cases
from trusseg.phantom import make_phantom

DATASET = "Dataset001_Prostate"
MODES = {"default": [], "fastest": ["-f", "0", "--disable_tta", "-step_size", "1", "-npp", "0", "-nps", "0"]}
MODES["one fold, no mirroring"] = MODES["fastest"][:3]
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


def nnunet(work: Path, program: str, *words: object) -> None:
    folders = {f"nnUNet_{name}": str(work / name) for name in ("raw", "preprocessed", "results")}
    command = [work / "env" / "bin" / program, *map(str, words)]
    subprocess.run(command, env=os.environ | folders, check=True, stdout=subprocess.DEVNULL)


def prepare(data: Path, work: Path) -> None:
    raw, model = work / "raw" / DATASET, work / "results" / DATASET / "nnUNetTrainer__nnUNetPlans__2d"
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


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    for name in ("data", "scan", "work"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    work = options.work.absolute()
    prepare(options.data, work)
    spacing_mm = (0.15, 0.15, 4.45)
    voxels = np.pad(make_phantom(11, spacing_mm=spacing_mm).image.voxels[30:638], [(0, 0), (31, 0), (0, 0)])
    for image in (read_image(options.scan), image_from_array(voxels, spacing_mm)):
        write_nifti(work / "in" / "scan_0000.nii.gz", image.voxels, image.grid)

        def ours() -> None:
            shutil.rmtree(work / "out", ignore_errors=True)
            run_trusseg("predict", work / "in", "-o", work / "out", "--device", "cpu")

        seconds = best_of(3, ours)
        print(f"{' x '.join(map(str, image.stored_shape))}: trusseg {seconds:.2f} s", flush=True)
        for mode, words in MODES.items():
            command = ["-i", work / "in", "-o", work / "out", "-d", 1, "-c", "2d", "-device", "cpu", *words]
            theirs = best_of(
                3 if words else 1, partial(nnunet, work, "nnUNetv2_predict", *command, "--disable_progress_bar")
            )
            print(f"  nnU-Net, {mode}: {theirs:.1f} s, {theirs / seconds:.1f} times as long", flush=True)


if __name__ == "__main__":
    main()
