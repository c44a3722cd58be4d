"""Sharing thin slices among an ensemble's members: which of them one member sees, and what holds in between."""

import numpy as np
import torch
from scipy import ndimage


def slices_of_turn(imaged: torch.Tensor, stride: int, first: int) -> torch.Tensor:
    """For each slice, whether a member sees it that takes every `stride`-th of the `imaged` ones, from number `first`.

    It also sees each one that has a black slice or nothing beside it, so that no value is carried across a gap.

    >>> slices_of_turn(torch.tensor([0, 1, 1, 1, 1, 1, 1, 1]) > 0, stride=3, first=1).int().tolist()
    [0, 1, 1, 0, 0, 1, 0, 1]
    """
    is_inner = torch.from_numpy(ndimage.binary_erosion(imaged.numpy()))
    number = imaged.cumsum(dim=0) - 1
    return imaged & (~is_inner | (number % stride == first))


def fill_between(values: torch.Tensor, seen: torch.Tensor) -> torch.Tensor:
    """A row for every slice, interpolated linearly from the rows of `values`, which are those of the `seen` slices.

    >>> fill_between(torch.tensor([[2.0], [6.0]]), torch.tensor([0, 1, 0, 1]) > 0).tolist()
    [[2.0], [2.0], [4.0], [6.0]]
    """
    if seen.all():
        return values
    rows = torch.from_numpy(np.interp(np.arange(len(seen)), np.flatnonzero(seen), np.arange(len(values))))
    before, after = values[rows.floor().long()], values[rows.ceil().long()]
    share = rows.frac().float().to(values.device).view(-1, *[1] * (values.ndim - 1))
    return before.lerp_(after, share)
