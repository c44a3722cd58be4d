"""Polar serialization and its inverse (Yang et al. 2017), on batches of (N, C, X, Y) slices.

A crop is a row of four numbers in pixels: the centre's x and y, and the half width and half height. Its inscribed
ellipse is unrolled into (N, C, angles, radii), so that consecutive rows are consecutive angles.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import InvertibleTransform, MapTransform
from monai.utils import TraceKeys
from torch.nn import functional as F


def _sample(images: torch.Tensor, first: torch.Tensor, second: torch.Tensor, padding: str) -> torch.Tensor:
    """Interpolate at pixel indices along the last two axes."""
    grid = torch.stack([(2 * second + 1) / images.shape[3] - 1, (2 * first + 1) / images.shape[2] - 1], dim=-1)
    return F.grid_sample(images, grid, padding_mode=padding, align_corners=False)


def serialize(images: torch.Tensor, crops: torch.Tensor, size: Sequence[int], start: float = 0) -> torch.Tensor:
    """The first row points `start` radians from +X towards +Y. Labels stay soft: threshold them last."""
    angle = start + 2 * math.pi * torch.arange(size[0], device=images.device)[:, None] / size[0]
    radius = (torch.arange(size[1], device=images.device) + 0.5) / size[1]
    x, y, half_width, half_height = crops.T[..., None, None]
    return _sample(images, x + half_width * radius * angle.cos(), y + half_height * radius * angle.sin(), "zeros")


def deserialize(polar: torch.Tensor, crops: torch.Tensor, shape: Sequence[int], start: float = 0) -> torch.Tensor:
    """Back to slices of `shape`, which are 0 outside each crop's ellipse."""
    x, y, half_width, half_height = crops.T[..., None, None]
    across = (torch.arange(shape[0], device=polar.device)[:, None] - x) / half_width
    down = (torch.arange(shape[1], device=polar.device) - y) / half_height
    radius, turns = torch.hypot(across, down), (torch.atan2(down, across) - start) / (2 * math.pi) % 1
    closed = torch.cat([polar, polar[:, :, :1]], dim=2)  # So that the last angle blends into the first.
    return _sample(closed, turns * polar.shape[2], radius * polar.shape[3] - 0.5, "border") * (radius <= 1)[:, None]


class PolarSerialize(InvertibleTransform):
    """Serializes a (C, X, Y) image or label, or a batch of them, to `size` (angles, radii) from the angle `start`."""

    def __init__(self, *, size: tuple[int, int] = (400, 400), start: float = 0) -> None:
        if min(size) < 2:
            raise ValueError("size must give at least two angles and two radii")
        self.size, self.start = size, start

    def __call__(self, data: torch.Tensor, crop: Any = None) -> MetaTensor:
        """`crop` is one for all or one for each; by default, the whole image."""
        image, (width, height) = MetaTensor(data), data.shape[-2:]
        batch = image.as_tensor().float().reshape(-1, *image.shape[-3:])
        crop = ((width - 1) / 2, (height - 1) / 2, width / 2, height / 2) if crop is None else crop
        crops = torch.as_tensor(crop, dtype=torch.float32, device=batch.device).expand(len(batch), 4)
        polar = MetaTensor(serialize(batch, crops, self.size, self.start).view(*image.shape[:-2], *self.size))
        polar.copy_meta_from(image)
        self.push_transform(polar, extra_info={"crops": crops, "shape": (width, height)})
        return polar

    def inverse(self, data: MetaTensor) -> MetaTensor:
        polar = data.clone()
        stored = self.pop_transform(polar)[TraceKeys.EXTRA_INFO]
        batch = deserialize(
            polar.as_tensor().reshape(-1, *polar.shape[-3:]), stored["crops"], stored["shape"], self.start
        )
        return MetaTensor(batch.view(*polar.shape[:-2], *stored["shape"])).copy_meta_from(polar)


class PolarSerialized(MapTransform, InvertibleTransform):
    """`PolarSerialize` for each of `keys`, with the crop under `crop_key` if there is one."""

    def __init__(
        self, keys: KeysCollection, *, size: tuple[int, int] = (400, 400), start: float = 0, crop_key: str = "crop"
    ) -> None:
        super().__init__(keys)
        self.serialize, self.crop_key = PolarSerialize(size=size, start=start), crop_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.serialize(data[key], data.get(self.crop_key)) for key in self.key_iterator(data)}}

    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.serialize.inverse(data[key]) for key in self.key_iterator(data)}}
