"""Fitting shape models to an (X, Y, Z) probability map of the gland, on the working grid."""

import numpy as np

from trusseg.geometry.contours import soft_fill
from trusseg.geometry.overlap import gland_regions, slice_areas
from trusseg.shape_model.active_shape import ActiveShapeModel, fit_active_shape
from trusseg.shape_model.gland_refinement import refine_gland
from trusseg.shape_model.outline_fit import fit_outline
from trusseg.shape_model.shapes import Shapes
from trusseg.shape_model.spreading import spread_corrections
from trusseg.steps.cleaning import largest_filled
from trusseg.steps.edits import SPECK_MM2, specks_of
from trusseg.steps.ends import Ends
from trusseg.steps.sweep import Sweep

METHODS = ("none", "paper", "gland")
_SMALLEST_FIT_PIXELS = 30


def fit_slices(
    probability: np.ndarray, certainty: np.ndarray, chosen: np.ndarray, ordered: bool, shapes: Shapes
) -> tuple[np.ndarray, np.ndarray]:
    """Replace the chosen slices by eq. 9's fit. Returns the map, and for each Z whether it changed.

    Slices that are not `ordered` along the gland all take the mid-gland model.
    """
    initial, fitted = probability > 0.5, probability.copy(order="K")
    areas = slice_areas(initial)
    regions = gland_regions(areas > 0) if ordered else ["mid"] * len(areas)
    changed = chosen & (areas >= _SMALLEST_FIT_PIXELS)
    for z in np.flatnonzero(changed):
        outline = fit_outline(shapes.outlines[regions[z]], initial[..., z], certainty[..., z])
        fitted[..., z] = soft_fill(outline, initial.shape[:2])
    return fitted, changed


def refine_shape(
    probability: np.ndarray,
    uncertainty: np.ndarray,
    agreement: np.ndarray,
    sweep: Sweep,
    *,
    method: str,
    shapes: Shapes | None,
    gate: float,
    ends: Ends | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Refine the slices whose `agreement` is under `gate`. Returns the map, and for each Z whether it changed.

    Args:
        uncertainty: the Kohavi-Wolpert variance, shaped like the map.
        method: "none"; "paper", which fits each slice on its own; or "gland", which fits one surface to all slices.
            A single slice, and frames with no known distance, get "paper" in place of "gland".
        ends: if they are known, all past them is cleared first.
    """
    changed = np.zeros(probability.shape[2], bool)
    if ends:
        probability = probability * ends.holds(np.arange(len(changed)) * sweep.spacing_mm[2])
    if method == "none" or shapes is None or probability.max() <= 0.5:
        return probability, changed
    if method == "paper" or not sweep.has_surface:
        return fit_slices(probability, 1 - uncertainty, agreement < gate, sweep.is_volume, shapes)
    imaged, refined = sweep.imaged, probability.copy(order="K")
    refined[..., imaged], changed[imaged] = refine_gland(
        probability[..., imaged],
        uncertainty[..., imaged],
        agreement[imaged],
        gate=gate,
        spacing_mm=sweep.spacing_mm,
        model=shapes.gland,
        has_ends=ends is not None,
    )
    return largest_filled(refined), changed


def _without_specks(drawn: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    least_pixels = SPECK_MM2 / (spacing_mm[0] * spacing_mm[1])
    specks = [specks_of(plane > 0.5, least_pixels) for plane in np.moveaxis(drawn, 2, 0)]
    return drawn * ~np.dstack(specks)


def follow_corrections(
    probability: np.ndarray,
    uncertainty: np.ndarray,
    drawn: np.ndarray,
    given: np.ndarray,
    sweep: Sweep,
    shapes: Shapes | None,
) -> np.ndarray:
    """Put in the `given` slices of the soft mask `drawn`. With `shapes`, the rest of a volume follows them.

    Specks are put in too, but nothing follows them.
    """
    imaged, followed = sweep.imaged, probability.copy(order="K")
    if shapes is not None and sweep.has_surface and not given.all():
        outlines = _without_specks(drawn * given, sweep.spacing_mm)
        only_specks = drawn.any(axis=(0, 1)) & (outlines.max(axis=(0, 1)) <= 0.5)
        followed[..., imaged] = spread_corrections(
            probability[..., imaged],
            uncertainty[..., imaged],
            outlines[..., imaged],
            (given & ~only_specks)[imaged],
            spacing_mm=sweep.spacing_mm,
            model=shapes.gland,
        )
    followed[..., given] = drawn[..., given]
    return followed


def close_slices(probability: np.ndarray, model: ActiveShapeModel) -> np.ndarray:
    """Replace each slice that has an outline by the active shape model's fit to it (Yang et al. 2017)."""
    closed = probability.copy(order="K")
    areas = slice_areas(probability > 0.5)
    for z in np.flatnonzero(areas >= _SMALLEST_FIT_PIXELS):
        closed[..., z] = soft_fill(fit_active_shape(model, probability[..., z]), probability.shape[:2])
    return closed
