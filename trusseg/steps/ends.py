"""Where the gland begins and ends, judged from the whole sweep.

Every pair of apex and base is scored by three things: how well the networks' zones follow its thirds, how well the
outlines' areas follow a gland's profile, and how well its length suits the gland's width. Positions are millimetres
from the centre of the most inferior slice. `benchmarks/ends.py` fits the profile and tries the weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from scipy.special import softmax

from trusseg.runtime.threads import one_blas_thread
from trusseg.steps.zones import zone_shares

# A slice's area over the largest, from apex (0) to base (1): about the 10th, 50th and 90th percentile of real glands.
PROFILE_AT = (0.0, 0.06, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.94, 1.0)
_PROFILE = (
    (0.08, 0.18, 0.28, 0.46, 0.66, 0.80, 0.80, 0.76, 0.64, 0.47, 0.25, 0.18, 0.08),
    (0.19, 0.31, 0.42, 0.67, 0.82, 0.91, 0.95, 0.94, 0.88, 0.73, 0.46, 0.34, 0.21),
    (0.36, 0.50, 0.60, 0.82, 0.95, 1.00, 1.00, 1.00, 0.99, 0.90, 0.72, 0.62, 0.50),
)
LENGTH_OVER_WIDTH, _LENGTH_SPREAD = 0.92, 0.16  # The width is that of a circle as large as the largest slice.

ZONE_REACH_MM, AREA_REACH_MM = 3.0, 8.0  # Slices closer than this err alike, and count as one.
_LEAST_ZONE = 0.04  # No slice's say is final.
_LENGTHS_MM = np.arange(10, 96)
_OFFSETS_MM = np.arange(-8, _LENGTHS_MM[-1] + 8)  # From the apex.
_AREAS = np.linspace(0, 1, 11)


@dataclass(frozen=True)
class Ends:
    """The gland's ends, which may lie beyond the sweep.

    Attributes:
        spread_mm: the standard deviations of the two; 0 if the user gave them.
        is_reversed: whether the base is at the end that the header calls inferior.
    """

    inferior_mm: float
    superior_mm: float
    spread_mm: tuple[float, float] = (0.0, 0.0)
    is_reversed: bool = False

    def holds(self, z_mm: np.ndarray) -> np.ndarray:
        """Whether slices lie between the ends."""
        return (z_mm >= self.inferior_mm) & (z_mm <= self.superior_mm)

    def positions(self, z_mm: np.ndarray) -> np.ndarray:
        """From 0 at the apex to 1 at the base."""
        upwards = (z_mm - self.inferior_mm) / (self.superior_mm - self.inferior_mm)
        return 1 - upwards if self.is_reversed else upwards


def given_ends(slices: Sequence[int], step_mm: float) -> Ends:
    """The ends of a gland that is on these two slices and on none beyond them."""
    return Ends((min(slices) - 0.5) * step_mm, (max(slices) + 0.5) * step_mm)


def is_gland(zones: np.ndarray, least: float = 0.5) -> np.ndarray:
    """Whether slices with these (Z, 5) probabilities of `ZONES`, each taken alone, show the gland."""
    return zones[:, 1:4].sum(axis=1) > least


def area_profile(positions: np.ndarray) -> list[np.ndarray]:
    """The small, usual and large area of a slice, over the largest, at positions from apex (0) to base (1)."""
    return [np.interp(positions, PROFILE_AT, row) for row in _PROFILE]


@cache
def _templates() -> tuple[np.ndarray, np.ndarray]:
    """For each length and offset: its share of each third, and how much likelier each area is there than outside."""
    thirds = zone_shares(_OFFSETS_MM, 0, _LENGTHS_MM[:, None])[..., 1:4]
    small, usual, large = (row[..., None] for row in area_profile(_OFFSETS_MM / _LENGTHS_MM[:, None]))
    inside = softmax(-2 * np.log1p(((_AREAS - usual) / (0.1 + 0.7 * (large - small))) ** 2), axis=-1)
    outside = 0.7 * softmax(-_AREAS / 0.2) + 0.3 / len(_AREAS)  # Networks draw little past an end, or the bladder.
    return thirds, np.log(inside / outside) * thirds.sum(axis=-1, keepdims=True)


def _correlate(evidence: np.ndarray, z_mm: np.ndarray, template: np.ndarray, apexes_mm: np.ndarray) -> np.ndarray:
    """The (apexes, lengths) sums of each slice's (Z, K) evidence times the (lengths, offsets, K) template."""
    by_millimetre = np.zeros((len(apexes_mm) + len(_OFFSETS_MM) - 1, evidence.shape[1]))
    rows = np.round(z_mm - apexes_mm[0] - _OFFSETS_MM[0]).astype(int)
    near = (rows >= 0) & (rows < len(by_millimetre))
    np.add.at(by_millimetre, rows[near], evidence[near])
    windows = sliding_window_view(by_millimetre, len(_OFFSETS_MM), axis=0)
    with one_blas_thread():
        return np.tensordot(windows, template, ([2, 1], [1, 2]))


def _scores(
    zones: np.ndarray, areas_mm2: np.ndarray, z_mm: np.ndarray, step_mm: float
) -> tuple[np.ndarray, np.ndarray]:
    """The apexes that are tried, and the log odds of each with each length, for slices from apex to base."""
    inside = zones[:, 1:4].sum(axis=1)
    believed = ndimage.median_filter(areas_mm2 * inside, 2 * min(round(5 / step_mm), len(z_mm)) + 1, mode="mirror")
    believed = believed if believed.any() else areas_mm2 * inside
    largest_mm2 = max(believed.max(), 1)
    apexes_mm = round(z_mm[believed.argmax()]) + np.arange(-_LENGTHS_MM[-1], 10)

    in_third = 0.75 * zones[:, 1:4] + 0.25 * inside[:, None]  # The wrong third is a lesser mistake than the outside.
    zone_odds = np.log(in_third + _LEAST_ZONE) - np.log(1 - inside + _LEAST_ZONE)[:, None]
    area_bins = np.maximum(1 - np.abs(np.minimum(areas_mm2 / largest_mm2, 1)[:, None] - _AREAS) / _AREAS[1], 0)
    thirds, area_odds = _templates()
    scores = _correlate(zone_odds, z_mm, thirds, apexes_mm) * min(step_mm / ZONE_REACH_MM, 1.5)
    scores += _correlate(area_bins, z_mm, area_odds, apexes_mm) * min(step_mm / AREA_REACH_MM, 1)
    usual_mm = LENGTH_OVER_WIDTH * 2 * np.sqrt(largest_mm2 / np.pi)
    return apexes_mm, scores - (np.log(_LENGTHS_MM / usual_mm) / _LENGTH_SPREAD) ** 2 / 2


def _median_and_spread(values_mm: np.ndarray, chances: np.ndarray, step_mm: float) -> tuple[float, float]:
    """Of whole millimetres with these chances.

    For thinner slices the median is placed within its millimetre. Else a slight change could move it by two slices.
    """
    median = float(np.quantile(values_mm.ravel(), 0.5, weights=chances.ravel(), method="inverted_cdf"))
    if step_mm < 1:
        median += (0.5 - chances[values_mm < median].sum()) / chances[values_mm == median].sum() - 0.5
    return median, float(np.sqrt((chances * (values_mm - median) ** 2).sum()))


def find_ends(zones: np.ndarray, areas_mm2: np.ndarray, z_mm: np.ndarray, step_mm: float, trust: float = 3) -> Ends:
    """The most probable ends.

    Args:
        zones: each slice's (Z, 5) probabilities of `ZONES`.
        areas_mm2: of the networks' outlines.
        z_mm: rising from inferior to superior. Black slices are left out.
        trust: the log odds that the header has inferior and superior right.
    """
    forwards = _scores(zones, areas_mm2, z_mm, step_mm)
    backwards = _scores(zones[::-1], areas_mm2[::-1], -z_mm[::-1], step_mm)
    is_reversed = bool(backwards[1].max() > forwards[1].max() + trust)
    apexes_mm, scores = backwards if is_reversed else forwards
    chances = softmax(scores)
    apex_mm, apex_spread = _median_and_spread(apexes_mm[:, None] + 0 * _LENGTHS_MM, chances, step_mm)
    base_mm, base_spread = _median_and_spread(apexes_mm[:, None] + _LENGTHS_MM, chances, step_mm)
    inferior_mm, superior_mm = (-base_mm, -apex_mm) if is_reversed else (apex_mm, base_mm)
    spreads_mm = (base_spread, apex_spread) if is_reversed else (apex_spread, base_spread)
    return Ends(inferior_mm, superior_mm, spreads_mm, is_reversed)
