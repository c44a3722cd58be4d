"""The part of an array that a mask occupies."""

import numpy as np
from scipy import ndimage


def bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    """The smallest box around a boolean mask that is not empty.

    >>> bounding_box(np.array([False, True, False, True]))
    (slice(1, 4, None),)
    """
    return ndimage.find_objects(mask.view(np.uint8))[0]
