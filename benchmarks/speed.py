"""Times each way in, on phantoms of a clinical size. Run it on an idle machine."""

import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from trusseg import Segmenter
from trusseg.bundle import INFERENCE, bundle_root
from trusseg.io import Image, write_nifti
from trusseg.io.dicom.reference import write_derived_series
from trusseg.phantom import make_phantom
from trusseg.report import render_report

SPACINGS = {"125x100x64": (0.8, 0.8, 1.25), "667x533x18": (0.15, 0.15, 4.45), "667x533x160": (0.15, 0.15, 0.5)}


def best_of(count: int, work: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(count))


def command(folder: Path, *words: object) -> float:
    shutil.rmtree(folder / "out", ignore_errors=True)
    arguments = [sys.executable, "-m", *map(str, words)]
    return best_of(1, lambda: subprocess.run(arguments, cwd=folder, check=True, stdout=subprocess.DEVNULL))


def warm(image: Image) -> dict[str, float]:
    pipeline, unrefined = Segmenter().pipeline, Segmenter(refine="none").pipeline
    rnn = Segmenter("bcrnn").pipeline
    data, result = pipeline.infer(image), pipeline(image)
    after = [best_of(5, lambda each=each: each.postprocessing(data)) for each in (pipeline, unrefined)]
    return {
        "network passes": best_of(3, lambda: pipeline.inferer(data["image"][None], pipeline.network)),
        "warm `Segmenter`": best_of(3, lambda: pipeline(image)),
        "warm `Segmenter`, bcrnn": best_of(3, lambda: rnn(image)),
        "the ensemble's refinement": after[0] - after[1],
        "report": best_of(2, lambda: render_report("case", result)),
    }


def cold(folder: Path) -> dict[str, float]:
    root = bundle_root("ensemble")
    bundle = [
        "--config_file",
        root / INFERENCE,
        "--bundle_root",
        root,
        "--dataset_dir",
        "a.nii.gz",
        "--output_dir",
        "out",
    ]
    return {
        "`predict`": command(folder, "trusseg", "predict", "a.nii.gz", "-o", "out"),
        "`predict`, bcrnn": command(folder, "trusseg", "predict", "a.nii.gz", "-o", "out", "--model", "bcrnn"),
        "`monai.bundle run`": command(folder, "monai.bundle", "run", *bundle),
        "`predict`, DICOM to all formats with a margin": command(
            folder, "trusseg", "predict", "dicom", "-o", "out", "--format", "rtstruct,seg,stl", "--margin", 3
        ),
        "`--help`": command(folder, "trusseg", "--help"),
        "`evaluate`": command(folder, "trusseg", "evaluate", "label.nii.gz", "label.nii.gz"),
    }


def main() -> None:
    columns = {}
    for name, spacing_mm in SPACINGS.items():
        image, mask = make_phantom(11, spacing_mm=spacing_mm)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            write_nifti(folder / "a.nii.gz", image.voxels, image.grid)
            write_nifti(folder / "label.nii.gz", mask.astype("uint8"), image.grid)
            write_derived_series(folder / "dicom", image)
            columns[name] = {**cold(folder), **warm(image)}
        columns[name]["peak memory of a command, GB"] = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print("| Seconds |", *(f"{name} |" for name in columns))
    for row in columns[name]:
        print(f"| {row} |", *(f"{column[row]:.2f} |" for column in columns.values()))
    segmenter, frame = Segmenter(), image.voxels[..., 80]
    print(f"Single 0.15 mm frames a second: {1 / best_of(30, lambda: segmenter(frame, (0.15, 0.15))):.0f}")


if __name__ == "__main__":
    main()
