"""Outline the prostate in scans."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from trusseg.cli.options import (
    add_device,
    add_label,
    add_model,
    add_output,
    add_read_options,
    add_result_options,
    chosen_options,
)
from trusseg.cli.startup import import_monai_to_segment


def add_arguments(parser: ArgumentParser) -> None:
    """Each attribute of `Options` has a flag here that stores its value under the same name."""
    parser.add_argument(
        "inputs",
        nargs="+",
        type=Path,
        metavar="INPUT",
        help="an image file, a DICOM series' folder, or a folder of either",
    )
    add_output(parser, "DIR", "gets index.html, summary.csv and a folder for each case")
    add_model(parser)
    add_read_options(parser)
    add_result_options(parser)
    parser.add_argument(
        "--ends",
        nargs=2,
        type=int,
        metavar=("FIRST", "LAST"),
        help="the first and last slice with gland, numbered from 0 as in the report",
    )
    parser.add_argument(
        "--corrections",
        type=Path,
        metavar="PATH",
        help="a label with some slices outlined, or a folder of them: those are kept, and the other slices follow",
    )
    parser.add_argument(
        "--corrected-slices",
        nargs="+",
        type=int,
        metavar="N",
        help="take just these slices of it, from 0, even if they are empty",
    )
    add_label(parser)
    add_device(parser)


def run(options: Namespace) -> int:
    """Predict, and print a line for each case. Returns 1 unless every case was written in full."""
    from trusseg.io.cases import INDEX_FILE, find_cases

    cases = find_cases(options.inputs, options.output)
    import_monai_to_segment(options)

    from trusseg.batch import BatchPredictor
    from trusseg.pipeline.segmenter import Segmenter
    from trusseg.results.formats import REPORT_FILE

    chosen = chosen_options(options)
    rows = BatchPredictor(
        pipeline=Segmenter(options.model, device=options.device, refine=options.refine).pipeline,
        dataset=cases,
        output_dir=options.output,
        options=chosen,
        wording=options.with_flags,
    ).predict()
    for row in rows:
        if row.record is not None:
            volume = "no volume" if row.record.volume_ml is None else f"{row.record.volume_ml:.1f} mL"
            flag = ", needs review" if row.record.review_reasons else ""
            kept = ", kept as you corrected it" if row.status == "kept" else ""
            print(f"{row.case}: {volume}{flag}{kept}. Report: {options.output / row.case / REPORT_FILE}")
            for note in row.record.notes:
                print(f"  {options.with_flags(note)}")
    if len(rows) > 1:
        print(f"All cases, worst first: {options.output / INDEX_FILE}")
    return int(any(row.error for row in rows))
