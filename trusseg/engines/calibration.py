"""What a new bundle's `inference.json` learns from the held-out cases: the agreement gate, and the error's scale.

Four of the five members have seen any training patient, so their agreement on one is too high to set the gate by.
What can be measured is how well the fifth, which has not, agrees with them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from trusseg.geometry.overlap import slice_dice
from trusseg.io.dataset import LabelledCase
from trusseg.scoring.scores import CaseScore
from trusseg.transforms.base import AGREEMENT, REVIEW, Data

GATED_SHARE = 0.15  # Of the slices with gland, on patients like the training ones.
# Both are means over three withheld fifths of the patients; `benchmarks/development.py` measures one.
_DISAGREEMENT_RATIO = 0.7
TYPICAL_GATE = 0.9
_TYPICAL_PATIENTS = 5  # Typical values count as much as this many of the user's own.


def held_out_agreement(masks: np.ndarray, held_out: int) -> np.ndarray:
    """For each Z of (members, X, Y, Z) masks, the held-out member's mean Dice with each of the others."""
    return np.mean([slice_dice(masks[held_out], other) for other in np.delete(masks, held_out, axis=0)], axis=0)


def bounded_gate(gate: float) -> float:
    """Within 0.8 to 0.97, so that a poor model cannot excuse its own disagreement."""
    return round(min(max(gate, 0.8), 0.97), 3)


def calibrate_gate(held_out_agreements: np.ndarray, patients: int, typical: float) -> float:
    """The agreement that `GATED_SHARE` of a new patient's slices should fall under. Few patients get a typical one."""
    own = 1 - _DISAGREEMENT_RATIO * (1 - np.quantile(held_out_agreements, GATED_SHARE))
    return bounded_gate(float(np.average([own, typical], weights=[patients, _TYPICAL_PATIENTS])))


class Calibration:
    """Sees each held-out case once, and then gives the values for the new bundle's `inference.json`.

    Args:
        gate_of: the method's rule, from the agreements on all outlined slices to the gate.
        error_excess: by how much the held-out networks' true errors should exceed those that they expect.
    """

    def __init__(self, gate_of: Callable[[np.ndarray], float], error_excess: float) -> None:
        self.gate_of, self.error_excess = gate_of, error_excess
        self._agreements: list[float] = []
        self._error_ratios: list[float] = []

    def add(self, case: LabelledCase, data: Data, score: CaseScore) -> None:
        """Take a case's truth, and the postprocessed `data` and `score` of a network that never trained on it.

        `data["pred"]` is the unrefined mask on the case's grid. Of an ensemble, it and the soft maps are the held-out
        member's alone, and the agreement is that member's with the other four. Only `case.known_slices` have a truth.
        """
        self._agreements += list(data[AGREEMENT][case.has_gland])
        expected_mm = data[REVIEW].expected_errors_mm
        measured = [entry for entry in score.slices if entry.mean_boundary_distance_mm is not None]
        if expected_mm is not None and measured:
            z = case.image.stored_slices[[entry.slice for entry in measured]]
            true_mm = sum(entry.mean_boundary_distance_mm or 0 for entry in measured)
            self._error_ratios.append(true_mm / max(expected_mm[z].sum(), 1) / self.error_excess)

    def settings(self) -> dict[str, Any]:
        """Top-level keys of `inference.json`, with plain values."""
        settings = {"agreement_gate": self.gate_of(np.array(self._agreements))}
        if self._error_ratios:
            settings["error_scale"] = round(float(np.mean(self._error_ratios + [1] * _TYPICAL_PATIENTS)), 3)
        return settings
