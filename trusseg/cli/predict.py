"""Outline the prostate in scans."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from trusseg.cli.options import add_device, add_output


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", type=Path, metavar="INPUT", help="a NIfTI, NRRD or MetaImage file, or a folder of them"
    )
    add_output(parser, "DIR", "gets summary.csv and a folder for each case")
    parser.add_argument(
        "--model", default="ensemble", help="ensemble (the default), or the folder of a bundle that you trust"
    )
    parser.add_argument("--refine", choices=["none"], help="shape refinement")
    parser.add_argument(
        "--spacing", nargs="+", type=float, metavar="MM", help="X Y [Z]: replaces the header's pixel size"
    )
    parser.add_argument("--orientation", metavar="AXES", help="replaces the header's axis directions, as in LPS")
    add_device(parser)


def run(options: Namespace) -> int:
    from trusseg.io import find_cases

    cases = find_cases(options.inputs)

    from trusseg.batch import BatchPredictor
    from trusseg.outputs import REPORT_FILE
    from trusseg.segmenter import Segmenter

    rows = BatchPredictor(
        pipeline=Segmenter(options.model, device=options.device).pipeline,
        dataset=cases,
        output_dir=options.output,
        spacing=options.spacing,
        orientation=options.orientation,
    ).predict()
    written = [row for row in rows if row["status"] != "failed"]
    for row in written:
        volume = "no volume" if row["volume_ml"] is None else f"{row['volume_ml']:.1f} mL"
        flag = ", needs review" if row["needs_review"] else ""
        print(f"{row['case']}: {volume}{flag}. Report: {options.output / row['case'] / REPORT_FILE}")
    return int(len(written) < len(rows))
