"""What the benchmarks share."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trusseg.io import Image, image_from_array, write_nifti
from trusseg.io.dataset import LabelledCase
from trusseg.io.tables import write_table
from trusseg.phantom import make_phantom
from trusseg.results.segmentation import Segmentation
from trusseg.scoring.scores import CaseScore, score_case


def run_trusseg(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "trusseg", *map(str, words)], check=True)


def score(case: LabelledCase, result: Segmentation) -> CaseScore:
    return score_case(case.name, case.image.axial(result.mask) > 0, case.mask, patient=case.patient)


def write_cases(folder: Path, cases: Sequence[LabelledCase]) -> None:
    """As a data set, with the patients numbered."""
    for case in cases:
        write_nifti(folder / "images" / f"{case.name}.nii.gz", case.image.voxels, case.image.grid)
        write_nifti(folder / "labels" / f"{case.name}.nii.gz", case.mask.voxels.astype(np.uint8), case.image.grid)
    patients = [case.patient for case in cases]
    rows = [{"case": case.name, "patient": patients.index(case.patient)} for case in cases]
    write_table(folder / "patients.csv", ("case", "patient"), rows)


def fine_phantom(slices: int) -> Image:
    """A phantom of 600 x 600 pixels of 0.15 mm, as a planning system records them."""
    step_mm = 80 / slices
    voxels = make_phantom(spacing_mm=(0.15, 0.15, step_mm)).image.voxels[33:633]
    return image_from_array(np.pad(voxels, ((0, 0), (600 - voxels.shape[1], 0), (0, 0))), (0.15, 0.15, step_mm))
