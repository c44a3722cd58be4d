"""Finding the text that a scanner has painted into a picture.

A small convolutional network does it, in NumPy so that `evaluate` needs no PyTorch. `benchmarks/text_detector.py`
trains and measures it.
"""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from scipy.special import expit

from trusseg.runtime.threads import one_blas_thread

WEIGHTS = Path(__file__).with_name("text_detector.npz")
# Each layer's output channels, kernel size, stride, dilation and padding. All but the last end in a ReLU.
LAYERS = ((12, 4, 2, 1, 1), (24, 4, 2, 1, 1), (32, 4, 2, 1, 1), (32, 3, 1, 1, 1), (32, 3, 1, 2, 2), (1, 1, 1, 1, 0))
CELL = 8  # The network gives one answer for each square of this many pixels a side.
_SURE, _LIKELY = 0.8, 0.25  # A line of text is a patch of likely cells with a sure one among them.


@cache
def _weights() -> dict[str, np.ndarray]:
    with np.load(WEIGHTS) as stored:
        return dict(stored)


def _convolve(features: np.ndarray, index: int) -> np.ndarray:
    """One layer, on the ReLU of (X, Y, channels) features. With channels last, windows are copied in long runs."""
    _, kernel, stride, dilation, padding = LAYERS[index]
    width, height, channels = features.shape
    padded = np.zeros((width + 2 * padding, height + 2 * padding, channels), np.float32)
    np.maximum(features, 0, out=padded[padding : padding + width, padding : padding + height])
    span = dilation * (kernel - 1) + 1
    windows = sliding_window_view(padded, (span, span), (0, 1))[::stride, ::stride, :, ::dilation, ::dilation]
    result = np.tensordot(windows, _weights()[f"weight{index}"], axes=([3, 4, 2], [2, 3, 1]))
    result += _weights()[f"bias{index}"]
    return result


def text_probability(picture: np.ndarray) -> np.ndarray:
    """For each cell of a 2D picture with grey levels from 0 to 255, the probability that it is on a line of text."""
    to_whole_cells = [(0, -side % CELL) for side in picture.shape]
    features = np.pad(picture, to_whole_cells, mode="edge")[..., None].astype(np.float32) / 255
    with one_blas_thread():
        for index in range(len(LAYERS)):
            features = _convolve(features, index)
    return expit(features[..., 0])


def find_text(picture: np.ndarray) -> np.ndarray:
    """The mask of the lines of text in a 2D picture with grey levels from 0 to 255, with a cell to spare all round.

    The text may be lighter or darker than its ground, mirrored, or turned by right angles.
    """
    nearby = ndimage.maximum_filter(text_probability(picture), 3)
    cells = ndimage.binary_propagation(nearby > _SURE, mask=nearby > _LIKELY)
    return cells.repeat(CELL, axis=0).repeat(CELL, axis=1)[: picture.shape[0], : picture.shape[1]]
