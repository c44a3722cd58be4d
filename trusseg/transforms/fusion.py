"""From the members' probabilities to one soft map of one gland, on the working grid."""

from itertools import combinations

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from scipy import ndimage

from trusseg.metrics import dice
from trusseg.transforms.base import AGREEMENT, MEAN, SOURCE, Data, VolumeTransform, array_of


def pairwise_agreement(masks: np.ndarray) -> np.ndarray:
    """Mean pairwise Dice of (members, X, Y, Z) masks for each Z (section 2.2.4). Two empty masks agree fully."""
    pairs = [dice(first, second, axis=(0, 1)) for first, second in combinations(masks, 2)]
    return np.mean(pairs, axis=0) if pairs else np.ones(masks.shape[-1])


def kohavi_wolpert(mean_probability: np.ndarray) -> np.ndarray:
    """Eq. 8: 0 where the members are sure and agree, and 0.5 where their mean is 0.5."""
    return 1 - mean_probability**2 - (1 - mean_probability) ** 2


class FuseMembersd(VolumeTransform):
    """Averages the members' probabilities, one a channel, and notes how well they agree on each slice."""

    def apply(self, volume: MetaTensor, data: Data) -> MetaTensor:
        members = volume.as_subclass(torch.Tensor).cpu()
        data[AGREEMENT] = pairwise_agreement((members > 0.5).numpy())
        # Not every consumer's inferer keeps the affine, so it comes from the image.
        data[MEAN] = MetaTensor(members.mean(dim=0, keepdim=True), affine=data["image"].affine)
        return data[MEAN]


class SmoothAcrossSlicesd(VolumeTransform):
    """A Gaussian of `sigma_mm` along the patient's length. Frames with no known distance are left alone."""

    def __init__(self, keys: KeysCollection, *, sigma_mm: float) -> None:
        super().__init__(keys)
        if sigma_mm <= 0:
            raise ValueError("sigma_mm must be positive; leave the transform out for no smoothing")
        self.sigma_mm = sigma_mm

    def apply(self, volume: MetaTensor, data: Data) -> MetaTensor:
        if (distance_mm := data[SOURCE].slice_distance_mm) is None:
            return volume
        sigma = min(self.sigma_mm / distance_mm, volume.shape[-1])
        # A slice with no echo says nothing of its neighbours, and must not get their contour.
        imaged = (array_of(data["image"]).max(axis=(0, 1, 2)) > 0).astype(np.float32)
        smooth, weight = (
            ndimage.gaussian_filter1d(values, sigma, mode="nearest") for values in (array_of(volume) * imaged, imaged)
        )
        return MetaTensor(torch.from_numpy(smooth * imaged / np.maximum(weight, 1e-6)), affine=volume.affine)


def _largest_filled(probability: np.ndarray) -> np.ndarray:
    """Clear all of an (X, Y, Z) map over 0.5 but its largest piece, and fill that piece's holes in each slice."""
    pieces, count = ndimage.label(probability > 0.5)
    if not count:
        return probability
    largest = pieces == 1 + np.argmax(np.bincount(pieces.ravel())[1:])
    in_plane = ndimage.generate_binary_structure(2, 1)[..., None]
    holes = ndimage.binary_fill_holes(largest, in_plane) & ~largest
    return np.where(holes, 1, np.where((pieces > 0) & ~largest, 0, probability))


class KeepLargestGlandd(VolumeTransform):
    """Keeps one connected gland without holes, or one a frame where frames have no known distance. Stays soft."""

    def apply(self, volume: MetaTensor, data: Data) -> MetaTensor:
        probability = array_of(volume)[0]
        parts = 1 if data[SOURCE].slice_distance_mm else probability.shape[2]
        kept = np.concatenate([_largest_filled(part) for part in np.split(probability, parts, axis=2)], axis=2)
        return MetaTensor(torch.from_numpy(kept)[None], affine=volume.affine)
