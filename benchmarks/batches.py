"""Times one `trusseg predict` over many scans of a size, and the networks' part in that. Linux only."""

import sys
import tempfile
from argparse import ArgumentParser
from functools import partial
from pathlib import Path

from scans import SPACINGS_MM, size_of, timed_scan
from timing import measure, print_table, restart_limited_to_avx2, warm_seconds

import trusseg
from trusseg.io import Image, read_image, write_nifti

_LARGE_VOXELS = 2**25


def column(image: Image, count: int) -> dict[str, str]:
    """Each copy differs by a voxel, so that it is a scan of its own."""
    pipeline, voxels = trusseg.Segmenter().pipeline, image.voxels.copy()
    networks_s = warm_seconds(partial(pipeline.inferer, pipeline.infer(image)["image"][None], pipeline.network))
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(count):
            voxels[0, 0, 0] = number
            write_nifti(Path(scratch, "scans", f"{number}.nii.gz"), voxels, image.grid)
        run = measure([sys.executable, "-m", "trusseg", "predict", "scans", "-o", "out"], Path(scratch))
    return {
        "Cases": str(count),
        "Seconds, with start-up and reports": f"{run.seconds:.1f}",
        "Of those, the networks' passes alone": f"{count * networks_s:.1f}",
        "Peak memory, GB": f"{run.peak_gb:.2f}",
    }


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path, nargs="*", help="to time beside those of scans.py")
    parser.add_argument("--avx2", action="store_true", help="as on a CPU without AVX-512 and bfloat16")
    options = parser.parse_args()
    if options.avx2:
        restart_limited_to_avx2()
    images = [*map(read_image, options.scans), *(timed_scan(shape)[0] for shape in SPACINGS_MM if shape[2] > 1)]
    columns = {size_of(image): column(image, 10 if image.voxels.size > _LARGE_VOXELS else 50) for image in images}
    print_table("One `trusseg predict`", columns)


if __name__ == "__main__":
    main()
