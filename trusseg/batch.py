"""Predicting many cases into one folder, for `trusseg predict` and for the bundle's own `run`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from trusseg.errors import InputError, one_line
from trusseg.io import Case, read_image
from trusseg.io.cases import MASK_FILE, SUMMARY_FILE
from trusseg.io.tables import write_table
from trusseg.outputs import write_case
from trusseg.pipeline import Pipeline

SUMMARY_COLUMNS = ("case", "status", "volume_ml", "needs_review", "flagged_slices", "review_reasons", "error", "input")


class BatchPredictor:
    """Writes a folder for each case, and `summary.csv`. A bad case gets a message and a row, and stops no other."""

    def __init__(
        self,
        *,
        pipeline: Pipeline,
        dataset: Sequence[Case],
        output_dir: str | Path,
        spacing: Sequence[float] | None = None,
        orientation: str | None = None,
    ) -> None:
        self.pipeline, self.dataset, self.output_dir = pipeline, dataset, Path(output_dir)
        self.spacing, self.orientation = spacing, orientation
        self._inputs = {case.path.resolve() for case in dataset}

    def _predict(self, case: Case) -> dict[str, Any]:
        folder = self.output_dir / case.name
        if (folder / MASK_FILE).resolve() in self._inputs:
            raise InputError(f"{case.path}: its mask would replace the input {folder / MASK_FILE}; choose another -o")
        result = self.pipeline(read_image(case.path, self.spacing, self.orientation))
        write_case(folder, result)
        return {
            "status": "ok",
            "volume_ml": result.volume_ml,
            "needs_review": result.needs_review,
            "flagged_slices": sum(entry["needs_review"] for entry in result.slices),
            "review_reasons": " ".join(result.review_reasons),
        }

    def _row(self, case: Case) -> dict[str, Any]:
        try:
            outcome = self._predict(case)
        except Exception as error:
            message = str(error) if isinstance(error, InputError) else f"{case.path}: {one_line(error)}"
            tqdm.write(f"error: {message}", file=sys.stderr)
            outcome = {"status": "failed", "error": message}
        return {"case": case.name, "input": str(case.path), **outcome}

    def predict(self) -> list[dict[str, Any]]:
        """Returns the rows of `summary.csv`."""
        self.output_dir.mkdir(parents=True, exist_ok=True)
        rows = []
        try:
            for case in tqdm(self.dataset, unit="case", disable=None, leave=False):
                rows.append(self._row(case))
        finally:
            write_table(self.output_dir / SUMMARY_FILE, SUMMARY_COLUMNS, rows)
        return rows

    def run(self) -> None:
        """For `python -m monai.bundle run`: the same, exiting with status 1 if a case failed."""
        if any(row["status"] == "failed" for row in self.predict()):
            raise SystemExit(1)
