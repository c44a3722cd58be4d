"""The part of an array that a mask occupies."""

from collections.abc import Iterable, Sequence

import numpy as np


def bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    """The smallest box around the non-zero values of a mask that is not empty.

    >>> bounding_box(np.array([False, True, False, True]))
    (slice(1, 4, None),)
    """
    box = [slice(None)] * mask.ndim
    for axis in np.argsort(np.abs(mask.strides))[::-1]:  # The axis that is outermost in memory is the quickest to trim.
        others = tuple(other for other in range(mask.ndim) if other != axis)
        filled = np.flatnonzero(mask[tuple(box)].any(axis=others))
        box[axis] = slice(int(filled[0]), int(filled[-1]) + 1)
    return tuple(box)


def widened(box: Sequence[slice], margins: Iterable[int]) -> tuple[slice, ...]:
    """A box with a margin on both sides of each axis, as far as the array goes.

    >>> widened([slice(1, 4)], [2])
    (slice(0, 6, None),)
    """
    return tuple(slice(max(side.start - by, 0), side.stop + by) for side, by in zip(box, margins, strict=True))
