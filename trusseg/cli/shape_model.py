"""Build shape models from gland masks, of MRI or ultrasound, and plot their modes."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from trusseg.cli.options import add_label, add_output


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("masks", nargs="+", type=Path, metavar="MASKS", help="a folder of masks")
    add_output(parser, "DIR", "gets shapes.npz, for `trusseg train --shapes`, and shape_modes.png")
    add_label(parser)


def run(options: Namespace) -> int:
    from trusseg.io.labels import read_glands
    from trusseg.shape_model.plot import plot_modes
    from trusseg.shape_model.shapes import build_shapes

    shapes = build_shapes(read_glands(options.masks, options.label))
    shapes.save(options.output / "shapes.npz")
    plot_modes(shapes, options.output / "shape_modes.png")
    for region, model in shapes.outlines.items():
        print(f"{region}: {len(model.modes)} modes explain {model.explained.sum():.1%} of the variance")
    print(f"Wrote shapes.npz and shape_modes.png to {options.output}")
    return 0
