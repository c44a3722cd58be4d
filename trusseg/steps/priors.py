"""What the structures beside the gland are taken to look like, and when one needs a second look.

Volumes are (X, Y, Z) on the working grid.
"""

import numpy as np
from scipy import ndimage

from trusseg.geometry.overlap import slice_dice
from trusseg.steps.cleaning import keep_one_gland, smooth_across_slices, without_specks
from trusseg.steps.flags import LOW_AGREEMENT, Prediction, Review
from trusseg.steps.sweep import Sweep
from trusseg.steps.tubes import one_tube

# Each prior's least agreement of a slice that needs no review. One pixel costs a thin tube far more Dice.
GATES = {"tube": 0.6, "solid": 0.8, "smooth": 0.8, "none": 0.7}

NOT_FOUND = "It was not found."
GAP = "It was not found on this slice, though it was on both sides."
OVERRULED = "The outline follows the neighbouring slices, not the networks."
MOSTLY_UNSURE = "Low agreement: the networks disagree over most of it."
MOSTLY_OVERRULED = "The networks did not draw it so on a third or more of its slices."

_SMOOTHING_MM, _GAP_MM = 2.0, 5.5
_OVERRULED_DICE = 0.6


def apply_prior(prior: str, probability: np.ndarray, sweep: Sweep, drawn: np.ndarray) -> np.ndarray:
    """The soft map as the prior has it. `drawn` says for each Z whether it is the user's.

    Args:
        prior: "tube" is one piece on each slice, without gaps. "solid" is one piece without holes. "smooth" changes
            slowly from slice to slice, and may be hollow, open or in two lobes. "none" changes nothing.
    """
    if prior == "none":
        return probability
    if sweep.slice_distance_mm is not None:
        if prior == "tube":
            return one_tube(probability, sweep.spacing_mm, drawn)
        probability = smooth_across_slices(probability, sweep.voxels, _SMOOTHING_MM / sweep.slice_distance_mm)
    if prior == "smooth":
        return without_specks(probability, sweep.spacing_mm, ~drawn)
    return keep_one_gland(probability, sweep.slice_distance_mm, _GAP_MM)


def review_further(found: Prediction, sweep: Sweep, gate: float) -> Review:
    """The reasons to look again at a structure beside the gland."""
    outlined = found.areas > 0
    overruled = slice_dice(found.mask, found.mean > 0.5) < _OVERRULED_DICE
    flags = {
        LOW_AGREEMENT: outlined & (found.agreement < gate),
        OVERRULED: outlined & overruled,
        GAP: ndimage.binary_fill_holes(outlined) & ~outlined & sweep.is_volume,
    }
    flags = {reason: raised & ~found.corrected for reason, raised in flags.items()}
    case = {
        NOT_FOUND: not outlined.any(),
        MOSTLY_UNSURE: flags[LOW_AGREEMENT].sum() > outlined.sum() / 2,
        MOSTLY_OVERRULED: outlined.any() and flags[OVERRULED].sum() >= outlined.sum() / 3,
    }
    slices = [[reason for reason, raised in flags.items() if raised[z]] for z in range(len(outlined))]
    return Review([reason for reason, raised in case.items() if raised], slices)
