"""A case's folder of results."""

import tempfile
from pathlib import Path

from trusseg.io import write_nifti
from trusseg.io.atomic import write_json, write_text
from trusseg.io.cases import MASK_FILE, RESULT_FILE
from trusseg.io.nifti import refuse_to_replace_edits
from trusseg.report import render_report
from trusseg.segmentation import Segmentation

REPORT_FILE = "report.html"


def write_case(folder: Path, result: Segmentation) -> None:
    """Write every file aside, then move them in, `result.json` last. Never replaces a mask that was edited."""
    refuse_to_replace_edits(folder / MASK_FILE)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial.", dir=folder.parent) as scratch:
        staged = Path(scratch, "case")
        write_nifti(staged / MASK_FILE, result.mask, result.image.grid)
        write_text(staged / REPORT_FILE, render_report(folder.name, result))
        write_json(staged / RESULT_FILE, {"case": folder.name, **result.to_dict()})
        if not folder.exists():
            staged.rename(folder)
            return
        (folder / RESULT_FILE).unlink(missing_ok=True)
        for path in sorted(staged.iterdir(), key=lambda path: path.name == RESULT_FILE):
            path.replace(folder / path.name)
