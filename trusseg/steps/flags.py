"""Which slices and cases need a second look, each with its reason in plain words. Volumes are (X, Y, Z)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from trusseg.geometry.boxes import bounding_box
from trusseg.geometry.overlap import slice_areas, slice_dice
from trusseg.steps.ends import Ends
from trusseg.steps.errors import expected_dice, expected_errors_mm, signs_of_error
from trusseg.steps.fusion import kohavi_wolpert
from trusseg.steps.sweep import Sweep

LOW_AGREEMENT = "Low agreement: the networks draw this slice differently."
NO_GLAND = "No gland was found."
GAP = "No gland was found on this slice, though there is on both sides."
NEAR_AN_END = "Near the base or the apex, where outlines are least reliable."
RESHAPED = "Implausible shape: the networks' outline was far from that of a whole gland."
CUT_OFF = "The gland may be cut off by the edge of the field of view."
SWEEP_CUT_OFF = "The gland is cut off by the field of view: the sweep stops inside it, so the volume is too low."
MOSTLY_UNSURE = "Low agreement: the networks disagree over most of the gland."
UNFAMILIAR = "The image is unlike the training data: it may not be an axial, transrectal view of a prostate."
LIKELY_POOR = "The outlines are likely to be well off over much of the gland."
UNSURE = "The networks are unsure of this outline."
END_UNSURE = "The gland may reach this slice."
PROBE_IN_FRONT = "The probe is on the side where the header says anterior: the orientation may be wrong."

# `benchmarks/flags.py` tries these.
POOR_SLICE, POOR_CASE = 0.85, 0.875  # In expected Dice.
ON_THE_EDGE, _EDGE_MM = 0.15, 2.4  # The share of an outline that may be this close to the edge of the picture.
_DEEPEST_MM = 120
_RESHAPED_DICE = 0.8
_SMALL_SLICE = 0.5  # Of the largest area.
_OPEN_END = 0.75  # Of the largest area. An ellipsoid cut there loses a sixth of its volume.
_SIZE_RANGE = (0.45, 2.0)  # Times the typical width, height and length.
_LONGEST_RATIO = 2.0  # Between any two sides, each over its typical size.


@dataclass(frozen=True, eq=False)
class Review:
    """Reasons for the case and, for each slice from inferior to superior, reasons and any expected error."""

    case: list[str]
    slices: list[list[str]]
    expected_errors_mm: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Limits:
    """What a model takes for normal.

    Attributes:
        gate: the least agreement of a slice that needs no review, where there is no expected error to go by.
        max_uncertain_fraction: the most that a familiar slice's Kohavi-Wolpert variance sums to, over its gland's area.
        typical_mm: a gland's usual width, height and length; None for a structure that is no gland.
        error_scale: this model's errors over those of `steps.errors`; None if they were not measured.
    """

    gate: float
    max_uncertain_fraction: float
    typical_mm: np.ndarray | None
    error_scale: float | None = None


@dataclass(frozen=True, eq=False)
class Prediction:
    """One structure on the working grid.

    Attributes:
        mask: the final outline.
        mean: the members' mean probability, before smoothing and refinement.
        agreement: the members' mean pairwise Dice for each Z.
        corrected: for each Z, whether it is the user's. Those get no flags.
        ends: the gland's, if they were found or given.
    """

    mask: np.ndarray
    mean: np.ndarray
    agreement: np.ndarray
    corrected: np.ndarray
    ends: Ends | None = None

    @cached_property
    def areas(self) -> np.ndarray:
        """Of each slice, in pixels."""
        return slice_areas(self.mask)


def share_on_the_edge(mask: np.ndarray, sweep: Sweep) -> np.ndarray:
    """For each Z, how much of the outline runs along the front or the sides of the picture. The probe is behind."""
    if not mask.any():
        return np.zeros(mask.shape[2])
    reach = max(round(_EDGE_MM / sweep.spacing_mm[0]), 1)
    picture = np.logical_or.accumulate(sweep.voxels.any(axis=2), axis=1)  # With all that lies behind it.
    inner = ndimage.binary_erosion(np.pad(picture, [(0, 0), (0, reach)], mode="edge"), iterations=reach)[:, :-reach]
    box = bounding_box(mask)[:2]
    outline = mask[box] & ~ndimage.binary_erosion(mask[box], ndimage.generate_binary_structure(2, 1)[..., None])
    return (outline & ~inner[box][..., None]).sum(axis=(0, 1)) / np.maximum(outline.sum(axis=(0, 1)), 1)


def _is_unfamiliar(found: Prediction, sweep: Sweep, limits: Limits) -> bool:
    """Deeper than a transrectal probe sees, or so unclear to the networks that no large outline has a sharp edge."""
    depth_mm = np.count_nonzero(sweep.voxels.any(axis=(0, 2))) * sweep.spacing_mm[1]
    large = found.areas >= found.areas.max() / 2
    uncertain_fraction = kohavi_wolpert(found.mean[..., large]).sum(axis=(0, 1)) / found.areas[large]
    return depth_mm > _DEEPEST_MM or np.median(uncertain_fraction) > limits.max_uncertain_fraction


def _size_reasons(extent_mm: np.ndarray, typical_mm: np.ndarray) -> Iterator[str]:
    """For the width and height, and the length if it is given."""
    ratios = extent_mm / typical_mm[: len(extent_mm)]
    sides = " x ".join(f"{side:.0f}" for side in extent_mm)
    if ratios.min() < _SIZE_RANGE[0] or ratios.max() > _SIZE_RANGE[1]:
        yield f"Implausible size: the outline measures {sides} mm. Check the pixel size."
    elif ratios.max() > _LONGEST_RATIO * ratios.min():
        yield f"Implausible shape: the outline measures {sides} mm."


def _gland_reasons(found: Prediction, cut_off: np.ndarray, sweep: Sweep, limits: Limits) -> Iterator[str]:
    """The case's reasons that hold for a gland alone, if one was found."""
    if limits.typical_mm is None:
        return
    if _is_unfamiliar(found, sweep, limits):
        yield UNFAMILIAR
    if np.average(cut_off, weights=found.areas) > 1 / 4:
        yield CUT_OFF
    open_end = found.areas[sweep.imaged][[0, -1]].max() / found.areas.max()
    if sweep.is_volume and open_end > _OPEN_END:
        yield SWEEP_CUT_OFF
    extent_mm = sweep.spacing_mm * found.mask[bounding_box(found.mask)].shape
    has_whole_length = sweep.is_volume and open_end < 0.5
    yield from _size_reasons(extent_mm if has_whole_length else extent_mm[:2], limits.typical_mm)


def review_structure(found: Prediction, sweep: Sweep, limits: Limits) -> Review:
    """The reasons to look at a structure again, and how far off each of its slices is likely to be."""
    outlined, is_gland = found.areas > 0, limits.typical_mm is not None
    near_an_end = ndimage.binary_dilation(outlined) & (found.areas < _SMALL_SLICE * found.areas.max())
    near_an_end &= sweep.is_volume and is_gland
    disagree = found.agreement < limits.gate
    if limits.error_scale is None:
        errors_mm, flags = None, {LOW_AGREEMENT: disagree, NEAR_AN_END: near_an_end}
        is_poor = outlined.any() and np.average(found.agreement, weights=found.areas) < limits.gate
        case = [MOSTLY_UNSURE] if is_poor else []
    else:
        signs = signs_of_error(found.mask, found.mean, sweep.spacing_mm, sweep.is_volume, found.ends)
        errors_mm = limits.error_scale * expected_errors_mm(signs, outlined) * ~found.corrected
        by_slice, case_dice = expected_dice(errors_mm, found.mask, sweep.spacing_mm)
        poor = by_slice < POOR_SLICE
        flags = {
            LOW_AGREEMENT: poor & outlined & disagree,
            NEAR_AN_END: poor & outlined & near_an_end,
            UNSURE: poor & outlined & ~disagree & ~near_an_end,
            END_UNSURE: poor & ~outlined,
        }
        case = [LIKELY_POOR] if case_dice < POOR_CASE else []
    is_judged = outlined | (found.ends is None)  # Past the ends, the networks' outlines are expected to go.
    flags |= {
        RESHAPED: is_judged & (slice_dice(found.mask, found.mean > 0.5) < _RESHAPED_DICE),
        CUT_OFF: share_on_the_edge(found.mask, sweep) > ON_THE_EDGE if is_gland else np.zeros_like(outlined),
        GAP: ndimage.binary_fill_holes(outlined) & ~outlined & sweep.is_volume,
        NO_GLAND: ~outlined & (not sweep.is_volume or not outlined.any()),
    }
    if outlined.any():
        case += [*_gland_reasons(found, flags[CUT_OFF], sweep, limits), *[PROBE_IN_FRONT] * sweep.probe_turned]
    else:
        case, errors_mm = [NO_GLAND], None
    flags[UNFAMILIAR] = outlined & (UNFAMILIAR in case and not sweep.is_volume)
    slices = [
        [reason for reason, raised in flags.items() if raised[z] and not found.corrected[z]]
        for z in range(len(outlined))
    ]
    return Review(case, slices, errors_mm)
