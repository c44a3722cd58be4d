"""What the dictionary transforms share.

Volumes are `MetaTensor`s of shape (channels, X, Y, Z), with X towards the patient's left, Y posterior and Z superior,
and an affine to RAS millimetres. Facts about the scan travel in a volume's metadata. Anything else that one transform
leaves for another is under a key that both take as an argument.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform
from monai.utils import ImageMetaKey, convert_to_numpy, ensure_tuple
from nibabel.affines import voxel_sizes

from trusseg.steps.sweep import STEPS_KNOWN, Sweep

# The defaults of the transforms' `*_key` arguments.
MEAN = "mean"  # The members' mean probability on the working grid.
AGREEMENT = "agreement"  # The members' mean pairwise Dice for each Z.
REFINED = "refined"  # For each Z, whether a shape model changed it.
REVIEW = "review"  # The reasons for a second look.
SOFT = "soft"  # The final soft map on the working grid.
DRAWN = "drawn"  # If there are corrections: the user's boolean (X, Y, Z) mask on the input's grid.
FIXED = "fixed"  # For each Z, whether it is to be taken from `DRAWN`.
CORRECTED = "corrected"  # For each Z, whether the user drew or erased it.
ENDS = "ends"  # If the user gave them: the (inferior, superior) Z of the first and last slice with gland.
ZONES = "zones"  # For each Z, the networks' five probabilities of `steps.zones.ZONES`.
EXTENT = "extent"  # The gland's `steps.ends.Ends`, if they were looked for and found.
FURTHER = "further"  # By name, each structure after the first, as a `transforms.further.Outlined`.
FURTHER_EDITS = "further_edits"  # By name, the user's `steps.corrections.Edits` of any of those.
SOURCE = "source"  # Where `Pipeline` keeps the `Image`. No transform reads it.

# Entries of a volume's metadata, beside MONAI's "filename_or_obj", "original_affine" and "spatial_shape",
# and `STEPS_KNOWN`.
REGION = "ultrasound_region"  # The [[start, stop], [start, stop]] of the file's first two axes that holds ultrasound.
TURNED = "probe_turned"  # Whether Y was flipped, because the probe was in front. False if absent.

Data = dict[Hashable, Any]


def array_of(volume: torch.Tensor | np.ndarray) -> np.ndarray:
    """A volume's voxels, without a copy if they are on the CPU."""
    return volume if isinstance(volume, np.ndarray) else volume.as_subclass(torch.Tensor).detach().cpu().numpy()


def affine_of(volume: MetaTensor) -> np.ndarray:
    """From a volume's voxel indices to RAS millimetres."""
    return convert_to_numpy(volume.affine)


def spacing_of(volume: MetaTensor) -> np.ndarray:
    """The steps along X, Y and Z, in millimetres."""
    return voxel_sizes(affine_of(volume))


def name_of(volume: MetaTensor) -> str:
    """What messages call the scan."""
    return str(volume.meta.get(ImageMetaKey.FILENAME_OR_OBJ, "the image"))


def sweep_of(image: MetaTensor) -> Sweep:
    """The first channel of a preprocessed image, with what its metadata says."""
    is_volume = bool(image.meta.get(STEPS_KNOWN, True)) and image.shape[3] > 1
    return Sweep(array_of(image)[0], spacing_of(image), is_volume, bool(image.meta.get(TURNED, False)))


def with_voxels(volume: MetaTensor, voxels: np.ndarray | torch.Tensor, affine: np.ndarray | None = None) -> MetaTensor:
    """New (channels, X, Y, Z) voxels with a copy of a volume's metadata and history, and its affine or a new one."""
    result = MetaTensor(torch.as_tensor(voxels), meta={**volume.meta}, applied_operations=[*volume.applied_operations])
    if affine is not None:
        result.affine = torch.as_tensor(affine)
    return result


def stack_channels(channels: list[np.ndarray]) -> np.ndarray:
    """(X, Y, Z) arrays as one (channels, X, Y, Z) array. A single one is not copied."""
    return channels[0][None] if len(channels) == 1 else np.stack(channels)


def one_channel(data: Mapping[Hashable, Any], key: Hashable) -> np.ndarray:
    """The (X, Y, Z) map of the one structure under `key`."""
    if len(data[key]) != 1:
        raise ValueError(f"{key!r} has {len(data[key])} channels; give each structure its own key, as SplitDimd does")
    return array_of(data[key])[0]


def corrected_slices(data: Mapping[Hashable, Any], key: Hashable = CORRECTED, image_key: str = "image") -> np.ndarray:
    """For each Z, whether it is the user's. None is, if `key` is absent."""
    return np.asarray(data[key], bool) if key in data else np.zeros(data[image_key].shape[-1], bool)


class PredictionTransform(MapTransform):
    """A step after the network, on maps that lie on the grid of the preprocessed image under `image_key`.

    Not every inferer keeps metadata, so maps may be plain tensors: the results take the image's.
    """

    def __init__(self, keys: KeysCollection, *, image_key: str = "image", allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)
        self.image_key = image_key

    def one_for_each_key(self, names: KeysCollection, *, optional: bool = False) -> tuple[Hashable, ...]:
        """A `*_key` argument, checked so that two structures never share an entry.

        An `optional` input that is left at one default name belongs to the first of `keys`.
        """
        each: tuple[Hashable, ...] = ensure_tuple(names)
        if optional and len(each) == 1:
            return each + (None,) * (len(self.keys) - 1)
        if len(set(each)) != len(self.keys):
            raise ValueError(f"{names!r} must be a different name for each of the keys {list(self.keys)}")
        return each
