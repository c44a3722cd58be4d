"""Polar serialization and its inverse (Yang et al. 2017), on batches of (N, C, X, Y) slices.

A crop is a row of four numbers in pixels: the centre's x and y, and the half width and half height. Its inscribed
ellipse is unrolled into (N, C, angles, radii), so that consecutive rows are consecutive angles.
"""

import math

import torch
from torch.nn import functional as F


def _sample(images: torch.Tensor, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Interpolate at pixel indices along the last two axes. All beyond the edges is 0."""
    grid = torch.stack([(2 * second + 1) / images.shape[3] - 1, (2 * first + 1) / images.shape[2] - 1], dim=-1)
    return F.grid_sample(images, grid, align_corners=False)


def serialize(images: torch.Tensor, crops: torch.Tensor, size: tuple[int, int], start: float = 0.0) -> torch.Tensor:
    """Slices to (N, C, *size), for (N, 4) crops. Labels stay soft: threshold them last.

    The first row points `start` radians from +X towards +Y.
    """
    angle = start + 2 * math.pi * torch.arange(size[0], device=images.device)[:, None] / size[0]
    radius = (torch.arange(size[1], device=images.device) + 0.5) / size[1]
    x, y, half_width, half_height = crops[:, :, None, None].unbind(dim=1)
    return _sample(images, x + half_width * radius * angle.cos(), y + half_height * radius * angle.sin())


def deserialize(polar: torch.Tensor, crops: torch.Tensor, shape: tuple[int, int], start: float = 0.0) -> torch.Tensor:
    """Back to slices of `shape`, which are 0 outside each crop's ellipse."""
    x, y, half_width, half_height = crops[:, :, None, None].unbind(dim=1)
    across = (torch.arange(shape[0], device=polar.device)[:, None] - x) / half_width
    down = (torch.arange(shape[1], device=polar.device) - y) / half_height
    radius, turns = torch.hypot(across, down), (torch.atan2(down, across) - start) / (2 * math.pi) % 1
    closed = torch.cat([polar, polar[:, :, :1]], dim=2)  # So that the last angle blends into the first.
    columns = (radius * polar.shape[3] - 0.5).clamp(0, polar.shape[3] - 1)  # Apple GPUs cannot pad with the border.
    return _sample(closed, turns * polar.shape[2], columns) * (radius <= 1)[:, None]
