"""Ultrasound augmentation, on whole batches of (N, 1, X, Y) slices with the probe towards high Y."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable, Transform
from torch.nn import functional as F

MAX_NEEDLES = 16
_SHADOWS = 3
_BEAMS, _SAMPLES, _REACH_MM = 160, 144, 110.0  # The polar grid on which beam artefacts are drawn.


class RandUltrasoundBatchd(Randomizable, Transform):
    """Cuts a randomly warped crop from each "image" and "label", and gives it another scanner's look.

    Args:
        crop: the (X, Y) size of the result. The input should be larger, and centred on the gland.
        spacing_mm: the pixel size.
        needle_prob: the share of slices that get needles.
        upside_down_prob: the share that is flipped top to bottom, for scans whose probe side cannot be told.
    """

    def __init__(
        self, *, crop: tuple[int, int], spacing_mm: float, needle_prob: float = 0.25, upside_down_prob: float = 0.1
    ) -> None:
        self.crop, self.spacing_mm = crop, spacing_mm
        self.needle_prob, self.upside_down_prob = needle_prob, upside_down_prob
        axes = [(torch.arange(size) - (size - 1) / 2) * spacing_mm for size in crop]
        self._positions_mm = torch.stack(torch.meshgrid(*axes, indexing="ij"))
        self._blur = torch.outer(*[torch.tensor([1.0, 4, 6, 4, 1]) / 16] * 2)
        self._count, self._device = 0, torch.device("cpu")  # Of the batch in hand.

    def _uniform(self, low: float, high: float, *shape: int) -> torch.Tensor:
        """One draw a slice, shaped (N, *shape), or to broadcast over a batch."""
        draws = self.R.uniform(low, high, (self._count, *(shape or (1, 1, 1))))
        return torch.from_numpy(draws.astype(np.float32)).to(self._device)

    def _factor(self, largest: float, *shape: int) -> torch.Tensor:
        """As likely to divide by a number as to multiply by it."""
        return largest ** self._uniform(-1, 1, *shape)

    def _chance(self, probability: float, *shape: int) -> torch.Tensor:
        return self._uniform(0, 1, *shape) < probability

    def _field(self, channels: int, knots: tuple[int, int]) -> torch.Tensor:
        """Noise of about unit spread, interpolated from `knots` to the crop."""
        noise = self._uniform(-math.sqrt(3), math.sqrt(3), channels, *knots)
        return F.interpolate(noise, self.crop, mode="bilinear", align_corners=True)

    def _warp(self, stacked: torch.Tensor) -> torch.Tensor:
        """Left-right flip, turn, zoom, stretch, shift and elastic warp, in one interpolation."""
        turn = self._uniform(-1, 1) * self._uniform(0, math.radians(25))
        zoom, stretch = self._factor(1.4), self._factor(1.2)
        side = torch.where(self._chance(0.5), -1.0, 1.0)
        shift = torch.cat([self._uniform(-20, 20), self._uniform(-14, 14)], dim=1)
        x, y = (self._positions_mm + shift + self._field(2, (6, 5)) * self._uniform(0, 2.5)).split(1, dim=1)
        source_x = (x * turn.cos() - y * turn.sin()) * (zoom * stretch * side)
        source_y = (x * turn.sin() + y * turn.cos()) * (zoom / stretch)
        half_x, half_y = (size * self.spacing_mm / 2 for size in stacked.shape[2:])
        grid = torch.stack([source_y[:, 0] / half_y, source_x[:, 0] / half_x], dim=-1)
        return F.grid_sample(stacked, grid, align_corners=False)

    def _beam_artefacts(self, image: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        """Attenuation, shadows and needles. Each is a product of an angular and a radial profile."""
        positions = self._positions_mm.flatten(1).T
        weights = label.flatten(1) + 1e-3
        centre = weights @ positions / weights.sum(dim=1, keepdim=True)
        probe = centre + torch.cat([self._uniform(-4, 4, 1), self._uniform(24, 40, 1)], dim=1)
        offset = positions - probe[:, None]
        angle, radius = torch.atan2(offset[..., 0], -offset[..., 1]), torch.hypot(offset[..., 0], offset[..., 1])
        angles = torch.linspace(-math.pi / 2, math.pi / 2, _BEAMS, device=self._device)
        radii = torch.linspace(0, _REACH_MM, _SAMPLES, device=self._device)

        def bell(distance: torch.Tensor) -> torch.Tensor:
            return torch.exp(-distance.square().clamp(max=30))

        beams = bell((angles - self._uniform(-1.1, 1.1, _SHADOWS, 1)) / self._uniform(0.03, 0.2, _SHADOWS, 1))
        depth = torch.sigmoid((radii - self._uniform(5, 55, _SHADOWS, 1)) / 2) * self._uniform(0.3, 2.2, _SHADOWS, 1)
        loss = (beams * self._chance(0.15, _SHADOWS, 1)).mT @ depth
        loss += (radii - 30) * self._uniform(-0.012, 0.018, 1, 1) * self._chance(0.5, 1, 1)

        # An implant keeps its mid-gland pattern at the ends and beyond, so needles must not give the gland away.
        implant = (positions - centre[:, None]).square().sum(dim=2) < self._uniform(10, 24, 1) ** 2
        in_gland = self._chance(0.5, 1) & (weights.amax(dim=1, keepdim=True) > 0.5)
        cumulative = torch.where(in_gland, weights, implant + 1e-3).cumsum(dim=1)
        spots = torch.searchsorted(cumulative, self._uniform(0, 0.999, MAX_NEEDLES) * cumulative[:, -1:])
        needle_angle, needle_radius = (values.gather(1, spots)[..., None] for values in (angle, radius))
        present = self._uniform(0, 1, MAX_NEEDLES, 1) < self._uniform(0.1, 1, 1, 1) * self._chance(
            self.needle_prob, 1, 1
        )
        arcs = present * bell((angles - needle_angle) * needle_radius / self._uniform(1, 3, MAX_NEEDLES, 1))
        behind = radii - needle_radius
        tail = (
            (behind > 0) * torch.exp(-behind.abs() / self._uniform(2, 9, 1, 1)) * self._uniform(0, 0.5, MAX_NEEDLES, 1)
        )
        echo = arcs.mT @ (
            (bell(behind / self._uniform(0.6, 1.3, 1, 1)) + tail) * self._uniform(0.4, 1.4, MAX_NEEDLES, 1)
        )
        loss += arcs.mT @ ((behind > 2) * self._uniform(0, 0.5, MAX_NEEDLES, 1))

        grid = torch.stack([2 * radius / _REACH_MM - 1, angle / (math.pi / 2)], dim=-1).view(-1, *self.crop, 2)
        polar = torch.stack([torch.exp(-loss), echo], dim=1)
        gain, echo = F.grid_sample(polar, grid, padding_mode="border", align_corners=True).split(1, dim=1)
        return image * gain + echo * (image > 0)

    def _scanner_look(self, image: torch.Tensor) -> torch.Tensor:
        """Blur or sharpening, speckle, grey map, uneven gain and a noise floor."""
        blurred = F.conv2d(
            image.transpose(0, 1), self._blur.expand(self._count, 1, 5, 5), padding=2, groups=self._count
        )
        in_fan = image > 0
        image = torch.lerp(image, blurred.transpose(0, 1), self._uniform(-0.7, 1) * self._chance(0.6))
        fine, coarse = self._field(1, self.crop), self._field(1, (self.crop[0] // 3, self.crop[1] // 2))
        image = image * (1 + torch.lerp(fine, coarse, self._uniform(0, 1)) * self._uniform(0, 0.3) * self._chance(0.5))
        image = torch.exp(
            image.clamp(min=1e-4).log() * self._factor(1.6) + self._field(1, (4, 4)) * self._uniform(0, 0.25)
        )
        image = image * self._factor(1.3) + self._uniform(-0.1, 0.2) * self._chance(0.3)
        return image.clamp(0, 2) * in_fan

    def _field_of_view(self) -> torch.Tensor:
        """Now and then, a picture that ends early at the sides or the far edge."""
        x, y = self._positions_mm
        inside = (x > self._uniform(-60, -28)) & (x < self._uniform(28, 60)) & (y > self._uniform(-50, -22))
        return inside | self._chance(0.75)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        self._count, self._device = len(data["image"]), data["image"].device
        self._positions_mm, self._blur = self._positions_mm.to(self._device), self._blur.to(self._device)
        image, label = self._warp(torch.cat([data["image"], data["label"]], dim=1)).split(1, dim=1)
        image = self._scanner_look(self._beam_artefacts(image, label))
        stacked = torch.cat([image, label], dim=1) * self._field_of_view()
        image, label = torch.where(self._chance(self.upside_down_prob), stacked.flip(3), stacked).split(1, dim=1)
        return {**data, "image": image, "label": label}
