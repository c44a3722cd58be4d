"""Times each way in, cold and warm, on the scans of `scans.py`. Run it on an idle Linux machine, with MONAI Label."""

import shutil
import socket
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel as nib
import numpy as np
from compounding import write_plus
from monailabel.client import MONAILabelClient
from scans import SPACINGS_MM, size_of, timed_scan
from timing import measure, print_table, restart_limited_to_avx2, seconds_of, warm_seconds

import trusseg
from trusseg.bundle import INFERENCE, bundle_root
from trusseg.io import Image, write_nifti
from trusseg.io.dicom.reference import write_derived_series

SCAN, LABEL, DICOM, TRACKED = "images/a.nii.gz", "labels/a.nii.gz", "dicom", "tracked.igs.mha"


def write_inputs(folder: Path, image: Image, label: np.ndarray) -> None:
    """The scan as NIfTI with its label, as a DICOM series, and as tracked frames that lie a little unevenly."""
    write_nifti(folder / SCAN, image.voxels, image.grid)
    write_nifti(folder / LABEL, label.astype(np.uint8), image.grid)
    write_derived_series(folder / DICOM, image)
    heights = np.arange(label.shape[2]) + np.random.default_rng(0).uniform(-0.2, 0.2, label.shape[2])
    poses = [image.affine @ nib.affines.from_matvec(np.eye(3), (0, 0, height)) for height in heights]
    write_plus(folder / TRACKED, image.voxels, [{"ImageToRasTransform": pose} for pose in poses])


def cold(folder: Path) -> dict[str, str]:
    """Each command's seconds, at the better of two runs, and its peak memory."""
    root, predict = bundle_root("ensemble"), ["trusseg", "predict", "-o", "out"]
    bundle = ["--config_file", root / INFERENCE, "--bundle_root", root, "--dataset_dir", SCAN, "--output_dir", "out"]
    commands = {
        "`trusseg predict`": [*predict, SCAN],
        "With `--model bcrnn`": [*predict, SCAN, "--model=bcrnn"],
        "With both maps": [*predict, SCAN, "--format=probability,uncertainty"],
        "From tracked frames": [*predict, TRACKED],
        "From DICOM to RTSTRUCT": [*predict, DICOM],
        "With `--protocol hdr`, SEG and STL": [*predict, DICOM, "--protocol=hdr", "--format=rtstruct,seg,stl"],
        "`python -m monai.bundle run`": ["monai.bundle", "run", *bundle],
        "`trusseg evaluate -o`": ["trusseg", "evaluate", LABEL, "labels", "-o", "out"],
    }

    def once(words: list[object], output: str = "out") -> tuple[float, float]:
        shutil.rmtree(folder / output, ignore_errors=True)
        return measure([sys.executable, "-m", *words], folder)

    def two_at_once() -> None:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda output: once(["trusseg", "predict", SCAN, "-o", output], output), ["one", "two"]))

    cells = {name: "{:.1f} ({:.2f})".format(*min(once(words), once(words))) for name, words in commands.items()}
    return cells | {"Two `trusseg predict` at once": f"{seconds_of(two_at_once):.1f}"}


def warm(folder: Path, image: Image, label: np.ndarray) -> dict[str, str]:
    segmenter, rnn = trusseg.Segmenter(), trusseg.Segmenter("bcrnn")
    pipeline, result = segmenter.pipeline, segmenter(image)
    slices = pipeline.infer(image)["image"][None]
    with_gland = np.flatnonzero(label.any(axis=(0, 1)))
    ends, three = with_gland[[0, -1]].tolist(), np.quantile(with_gland, [0.25, 0.5, 0.75]).astype(int).tolist()
    calls = {
        "The networks alone": lambda: pipeline.inferer(slices, pipeline.network),
        "`Segmenter`, on an array": lambda: segmenter(image.voxels, image.spacing_mm),
        "With `ends`": lambda: segmenter(image, ends=ends),
        "With three corrected slices": lambda: segmenter(image, corrections=label, corrected_slices=three),
        "With `bcrnn`": lambda: rnn(image),
        "On the file": lambda: segmenter(folder / SCAN),
        "`save`, with the report": lambda: result.save(folder / "saved" / "a"),
    }
    return {name: f"{warm_seconds(call, 3):.2f}" for name, call in calls.items()}


def served(folder: Path) -> dict[str, str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    client, params = MONAILabelClient(f"http://127.0.0.1:{port}", str(folder)), {"result_extension": ".nrrd"}
    calls = {
        "Slicer's Run": lambda: client.infer("ensemble", "a", params),
        "With an upload": lambda: client.infer("ensemble", "", params, file=str(folder / SCAN)),
    }
    command = [sys.executable, "-m", "trusseg", "serve", folder / "images", f"--port={port}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while socket.socket().connect_ex(("127.0.0.1", port)) and server.poll() is None:
                time.sleep(0.1)
            return {name: f"{warm_seconds(call, 3):.2f}" for name, call in calls.items()}
        finally:
            server.terminate()


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--avx2", action="store_true", help="as on a CPU without AVX-512 and bfloat16")
    if parser.parse_args().avx2:
        restart_limited_to_avx2()
    commands, loaded = {}, {}
    for image, label in (timed_scan(shape) for shape in SPACINGS_MM if shape[2] > 1):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            write_inputs(folder, image, label)
            commands[size_of(image)] = cold(folder)
            loaded[size_of(image)] = warm(folder, image, label) | served(folder)
    print_table("Whole commands: seconds (peak GB)", commands)
    print_table("A loaded model: seconds", loaded)
    print(f"`trusseg --help`: {measure([sys.executable, '-m', 'trusseg', '--help']).seconds:.2f} s")


if __name__ == "__main__":
    main()
