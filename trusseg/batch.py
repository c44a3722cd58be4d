"""Predicting many cases into one folder, for `trusseg predict` and for the bundle's own `run`."""

import atexit
import gc
import hashlib
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from trusseg.io import Case, Image, read_image
from trusseg.io.cases import case_name, require_files, scan_id
from trusseg.io.formats import has_detached_data
from trusseg.io.labels import LabelSource
from trusseg.pipeline import Pipeline
from trusseg.pipeline.correction_sets import CorrectionSet, make_correction_set
from trusseg.pipeline.corrections import match_corrections
from trusseg.pipeline.options import Options
from trusseg.results.folder import (
    CorrectedResultError,
    OtherScanError,
    check_replaceable,
    recover,
    write_case,
    writing_to,
)
from trusseg.results.formats import FORMAT_FILES, parse_formats
from trusseg.results.naming import CaseFolders
from trusseg.results.record import Origin, digest_files, read_record
from trusseg.results.segmentation import Segmentation
from trusseg.results.summary import Row, write_summary
from trusseg.runtime.errors import InputError, one_line
from trusseg.runtime.processes import joined
from trusseg.version import __version__


@dataclass
class _Job:
    """One case on its way through loading, segmenting and writing. Once it has a `row`, it is done."""

    case: Case
    scan_ids: tuple[str, ...] = ()
    image: Image | None = None
    corrections: CorrectionSet | None = None
    fingerprint: str | None = None
    result: Segmentation | None = None
    row: Row | None = None

    @property
    def is_large(self) -> bool:
        """Whether three such scans and their masks would take much more memory than the model."""
        return self.image is not None and self.image.voxels.size > 2**25


class BatchPredictor:
    """Writes a folder for each case, `summary.csv` and `index.html`. A bad case gets a message and stops no other.

    One case is read and one written while another is segmented. A case is skipped if its files are all there, and
    its input, the model and the options are as they were. Several runs may share the output folder.

    Args:
        pipeline: the model.
        dataset: the cases, as `trusseg.io.find_cases` lists them.
        output_dir: where the results go.
        options: the choices for all cases.
        wording: rewrites each error message for whoever will read it.
        choices: any attribute of `options` by name, as a bundle's config gives them.
    """

    def __init__(
        self,
        *,
        pipeline: Pipeline,
        dataset: Sequence[Case],
        output_dir: str | Path,
        options: Options | None = None,
        wording: Callable[[str], str] = str,
        **choices: Any,
    ) -> None:
        self.pipeline, self.dataset, self.output_dir, self.wording = pipeline, dataset, Path(output_dir), wording
        self.options = replace(options or Options(), **choices)
        self._formats = None if self.options.formats is None else parse_formats(self.options.formats)
        self._corrections: dict[str, LabelSource] = {}
        folders = {path.resolve().parent for case in dataset for path in (*case.files, *case.structures)}
        self._input_folders = folders | {folder.parent for folder in folders if folder.name == "images"}
        model = digest_files(sorted((pipeline.bundle_root / "models").glob("*.*")))
        self._settings = repr((__version__, model, pipeline.settings(), self.options.settings()))

    def predict(self) -> list[Row]:
        """Returns what became of each case. Those with an `error` were not written in full.

        Under torchrun the processes share the cases, and the first returns all rows.
        """
        with writing_to(self.output_dir):
            recover(self.output_dir)
        self._folders = CaseFolders(self.output_dir, self.dataset)
        cases = self._match_corrections()
        self.options.check_scan_count(len(cases))
        rows: list[Row] = []
        with joined(self.pipeline.device) as processes:
            try:
                self._predict_into(rows, cases[processes.rank :: processes.size])
                shards = processes.gather(rows)
                rows = [shards[index % len(shards)][index // len(shards)] for index in range(len(cases))]
            finally:
                if processes.is_first:
                    for row in rows:
                        if row.error:
                            print(f"error: {row.error}", file=sys.stderr)
                    with writing_to(self.output_dir):
                        write_summary(self.output_dir, rows)
        return rows if processes.is_first else []

    def run(self) -> None:
        """For `python -m monai.bundle run`: the same, exiting with status 1 unless every case was written."""
        atexit.register(gc.freeze)  # Searching MONAI's objects for garbage as Python exits would take a second.
        if any(row.error for row in self.predict()):
            raise SystemExit(1)

    def _match_corrections(self) -> list[Case]:
        """The cases to predict. Corrections go by the name of a case's folder, so that none goes to a namesake."""
        cases = list(self.dataset)
        if self.options.corrections is not None:
            named = [case._replace(name=self._folder_name(case)) for case in cases]
            cases, self._corrections = match_corrections(named, Path(str(self.options.corrections)))
        if self.options.corrected_slices is not None and len(self._corrections) != 1:
            raise InputError("`corrected_slices` needs `corrections` for exactly one case")
        return cases

    def _folder_name(self, case: Case) -> str:
        job = _Job(case)
        with suppress(Exception):  # It is reported when the case's turn comes.
            self._identify(job)
        return self._folders.choose(case, job.scan_ids).name

    def _predict_into(self, rows: list[Row], cases: Sequence[Case]) -> None:
        def finish(job: _Job) -> None:
            row = self._attempt(self._write, job).row
            assert row is not None
            rows.append(replace(row, error=self.wording(row.error)))

        if not cases:
            return
        writing: Future[None] | None = None
        with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
            loading = reader.submit(self._attempt, self._load, _Job(cases[0]))
            for following in tqdm([*cases[1:], None], unit="case", disable=None, leave=False):
                job = loading.result()
                if following is not None:
                    # Behind the writer's work, a large case waits until there is one less in memory.
                    helper = writer if job.is_large else reader
                    loading = helper.submit(self._attempt, self._load, _Job(following))
                self._attempt(self._segment, job)
                if writing:
                    writing.result()
                writing = writer.submit(finish, job)

    def _attempt(self, step: Callable[[_Job], None], job: _Job) -> _Job:
        """Take one step with a job that is not done yet. Any error ends that job alone."""
        try:
            if job.row is None:
                step(job)
        except CorrectedResultError as error:
            job.row = self._kept(job, error)
        except InputError as error:
            job.row = self._failed(job, str(error))
        except Exception as error:
            job.row = self._failed(job, f"{job.case.path}: {one_line(error)}")
        return job

    def _failed(self, job: _Job, error: str) -> Row:
        return Row(self._folders.choose(job.case, job.scan_ids).name, "failed", str(job.case.path), error)

    def _kept(self, job: _Job, error: CorrectedResultError) -> Row:
        """A corrected result stands in for the automatic one, unless it lacks something that was asked for."""
        folder = self._folders.choose(job.case, job.scan_ids)
        record, margins = read_record(folder), self.options.margins
        has_files = all((folder / FORMAT_FILES[name]).exists() for name in ("nifti", *(self._formats or ())))
        if record is None or not has_files or (margins and margins._asdict() != record.margins_mm):
            return self._failed(job, str(error))
        if self.options.clinic_protocol and self.options.clinic_protocol.digest != record.protocol:
            return self._failed(job, str(error))
        return Row(folder.name, "kept", str(job.case.path), record=record)

    def _read(self, job: _Job) -> Image:
        if job.image is None:
            job.image = read_image(job.case, self.options)
            job.scan_ids += (scan_id(job.image),)
        return job.image

    def _identify(self, job: _Job) -> None:
        """Find the scan's digests. One whose files already have a result need not be decoded for that."""
        require_files(job.case)
        if not has_detached_data(job.case.files[0]):
            job.scan_ids = (digest_files(job.case.files),)
        if not self._folders.earlier(job.case, job.scan_ids):
            self._read(job)

    def _check_apart_from_inputs(self, case: Case, folder: Path) -> None:
        if folder.resolve() in self._input_folders:
            raise InputError(
                f"{case.path}: its results would go among the inputs in {folder}; choose another `output_dir`"
            )

    def _load(self, job: _Job) -> None:
        case, options = job.case, self.options
        self._check_apart_from_inputs(case, self.output_dir / case.name)
        self._identify(job)
        folder = self._folders.choose(case, job.scan_ids)
        self._check_apart_from_inputs(case, folder)
        content = self._read(job).digest() if has_detached_data(case.files[0]) else job.scan_ids[0]
        if drawn := self._corrections.get(case.name):
            job.corrections = make_correction_set(
                drawn, self._read(job), options.corrected_slices, options.label, self.pipeline.structures
            )
            content += "".join(name + corrections.digest() for name, corrections in job.corrections.items())
        content += digest_files(case.structures)  # Their ROIs are carried over.
        job.fingerprint = hashlib.sha256((self._settings + content).encode()).hexdigest()
        with suppress(OtherScanError):  # Another run has just taken the folder; writing finds the next.
            record = check_replaceable(folder, job.scan_ids, corrected=job.corrections is not None)
            is_current = record is not None and record.origin.fingerprint == job.fingerprint
            if record and is_current and all((folder / name).exists() for name in record.files):
                job.row = Row.of(folder.name, "skipped", str(case.path), record)
                return
        self._read(job)

    def _segment(self, job: _Job) -> None:
        job.result = self.pipeline(self._read(job), self.options, job.corrections)

    def _write(self, job: _Job) -> None:
        assert job.result is not None
        origin = Origin(scan_ids=job.scan_ids, input_name=case_name(job.case.path), fingerprint=job.fingerprint)
        while job.row is None:
            folder = self._folders.choose(job.case, job.scan_ids)
            with suppress(OtherScanError):  # Another run took the folder while this result was being written.
                record = write_case(folder, job.result, self._formats, origin)
                job.row = Row.of(folder.name, "ok", str(job.case.path), record)
