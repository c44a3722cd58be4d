"""Write synthetic scans with known outlines, laid out as a data set."""

from argparse import ArgumentParser, Namespace

from trusseg.cli.options import add_output
from trusseg.runtime.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    add_output(parser, "DIR", "gets images/ and labels/")
    parser.add_argument("--count", type=int, default=1, metavar="N", help="how many (default: 1)")
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="of the first; the others count up (default: 0)"
    )
    parser.add_argument("--needles", type=int, default=0, metavar="N", help="needles in the gland (default: 0)")


def run(options: Namespace) -> int:
    from trusseg.io import write_nifti
    from trusseg.io.nifti import refuse_to_replace_edits
    from trusseg.phantom import make_phantom

    if options.count < 1 or options.seed < 0 or not 0 <= options.needles <= 100:
        raise InputError("give a --count of at least 1, a --seed of at least 0, and 0 to 100 --needles")
    for seed in range(options.seed, options.seed + options.count):
        image, mask = make_phantom(seed, needles=options.needles)
        for folder, voxels in (("images", image.voxels), ("labels", mask.astype("uint8"))):
            path = options.output / folder / f"phantom_{seed:03d}.nii.gz"
            refuse_to_replace_edits(path)
            write_nifti(path, voxels, image.grid)
    print(f"The scans are in {options.output / 'images'}, and their outlines in {options.output / 'labels'}.")
    return 0
