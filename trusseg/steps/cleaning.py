"""Smoothing an (X, Y, Z) probability map across its slices, and keeping one piece of it. Maps stay soft."""

import numpy as np
from scipy import ndimage
from scipy.sparse import csr_array

from trusseg.geometry.boxes import bounding_box
from trusseg.steps.fan import has_echoes, imaged_range

_SPECK_MM2, _STRAY_SHARE = 10, 0.3
_WIDEST_SIGMA = 100  # In slices. Only a wrong header asks for more, and would take the memory of Z squared.


def _gaussian_weights(counted: np.ndarray, sigma: float) -> csr_array:
    """The (Z, Z) matrix of a Gaussian mean over the `counted` slices. The first and the last slice go on for ever."""
    reach = int(4 * sigma + 0.5)
    offsets, z = np.arange(-reach, reach + 1), np.arange(len(counted))
    neighbours = np.clip(z[:, None] + offsets, 0, len(z) - 1)
    weights = np.exp(-0.5 * (offsets / sigma) ** 2) * counted[neighbours]
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-12)
    return csr_array((weights.ravel(), (z.repeat(len(offsets)), neighbours.ravel())), (len(z), len(z)), np.float32)


def smooth_across_slices(probability: np.ndarray, image: np.ndarray, sigma_slices: float) -> np.ndarray:
    """A Gaussian along Z, as float32.

    A slice on which `image` is black says nothing: within the sweep it takes after its neighbours, and beyond the
    sweep it stays empty.
    """
    sweep = imaged_range(image)
    weights = _gaussian_weights(has_echoes(image)[sweep], min(sigma_slices, probability.shape[2], _WIDEST_SIGMA))
    slices = probability.transpose(2, 0, 1)
    rows = slices.reshape(len(slices), -1)
    smooth = np.zeros(rows.shape, np.float32)
    smooth[sweep] = np.minimum(weights @ rows[sweep], 1)
    return smooth.reshape(slices.shape).transpose(1, 2, 0)


def _holes(mask: np.ndarray) -> np.ndarray:
    """The background that cannot be reached from the border of its own slice."""
    in_plane = np.zeros((3, 3, 3), bool)
    in_plane[..., 1] = ndimage.generate_binary_structure(2, 1)
    background = np.pad(~mask, [(1, 1), (1, 1), (0, 0)], constant_values=True)
    regions, _ = ndimage.label(background, in_plane)
    return ~mask & (regions != regions[0, 0])[1:-1, 1:-1]


def largest_filled(probability: np.ndarray, gap: int = 0) -> np.ndarray:
    """Clear all of a map over 0.5 but its largest piece, and fill that piece's holes in each slice.

    Pieces with at most `gap` slices between them count as one.
    """
    inside = probability > 0.5
    if not inside.any():
        return probability
    box = bounding_box(inside)
    inside = np.ascontiguousarray(inside[box])
    pieces, _ = ndimage.label(ndimage.maximum_filter1d(inside, gap + 1, mode="constant"))
    largest = inside & (pieces == np.argmax(np.bincount(pieces[inside])))
    kept = probability.copy(order="K")
    kept[box][np.nonzero(inside & ~largest)] = 0
    kept[box][np.nonzero(_holes(largest))] = 1
    return kept


def keep_one_gland(probability: np.ndarray, slice_distance_mm: float | None, gap_mm: float) -> np.ndarray:
    """One piece without holes, which may skip `gap_mm`; or one a frame, where frames have no known distance."""
    count = probability.shape[2]
    if slice_distance_mm is None:
        return np.dstack([largest_filled(frame) for frame in np.dsplit(probability, count)])
    return largest_filled(probability, min(int(gap_mm / slice_distance_mm), count))


def without_specks(probability: np.ndarray, spacing_mm: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """On the `chosen` slices, clear pieces that are tiny, or small beside the slice's largest. Two lobes both stay."""
    cleaned = probability.copy(order="K")
    inside = probability > 0.5
    if not inside.any():
        return cleaned
    box = bounding_box(inside)[:2]
    for z in np.flatnonzero(chosen & inside.any(axis=(0, 1))):
        pieces, _ = ndimage.label(inside[box][..., z])
        areas_mm2 = np.bincount(pieces.ravel())[1:] * spacing_mm[:2].prod()
        is_speck = areas_mm2 < max(_SPECK_MM2, _STRAY_SHARE * areas_mm2.max())
        if is_speck.any():
            cleaned[box][..., z][np.append(False, is_speck)[pieces]] = 0
    return cleaned
