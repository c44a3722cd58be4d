"""The members as one module with one weights file."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from trusseg.networks.multiscale import MultiScaleNet
from trusseg.networks.zones import constant_channels
from trusseg.runtime.errors import InputError, one_line


class Ensemble(nn.Module):
    """Maps slices (N, 1, X, Y) to each member's probabilities (N, members, X, Y).

    `architecture` holds the arguments of `MultiScaleNet`. With `zones`, five constant channels follow: the members'
    mean probability for each of `steps.zones.ZONES`. With `further`, the last channels are each member's
    probabilities of the further structures: all those of the first member, then of the second, and so on.
    """

    def __init__(self, *, members: int, **architecture: Any) -> None:
        super().__init__()
        first = MultiScaleNet(**architecture)  # Members train apart and are loaded, and copying beats drawing weights.
        self.members: Any = nn.ModuleList([first, *(copy.deepcopy(first) for _ in range(members - 1))])

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        """Every member looks at every slice."""
        return self.probabilities([member.heads(image) for member in self.members])

    def probabilities(self, heads: list[tuple[torch.Tensor, torch.Tensor]]) -> torch.Tensor:
        """The output, from what each member's `heads` gives."""
        first = self.members[0]
        channels = [first.at_full_size(maps[:, :1]).sigmoid() for maps, _ in heads]
        if first.zone_head is not None:
            mean_zones = torch.stack([zones.softmax(dim=1) for _, zones in heads]).mean(dim=0)
            channels.append(constant_channels(mean_zones, like=channels[0]))
        if first.branch is not None:
            channels += [first.at_full_size(maps[:, 1:]).sigmoid() for maps, _ in heads]
        return torch.cat(channels, dim=1)


class CustomEnsemble(nn.Module):
    """The same for any 2D network with one channel of logits, which `member` builds when called."""

    def __init__(self, *, members: int, member: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(member() for _ in range(members))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        """Maps slices (N, 1, X, Y) to each member's probabilities (N, members, X, Y)."""
        return torch.cat([member(image) for member in self.members], dim=1).sigmoid()


def load_weights(network: nn.Module, path: str | Path) -> nn.Module:
    """Load a file of tensors, never of code, that must match the network key for key."""
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except Exception as error:  # Damage raises any kind, and PyTorch's message advises loading the file as code.
        raise InputError(f"{path}: these weights are missing, damaged or unreadable; copy the bundle again") from error
    try:
        network.load_state_dict(weights, strict=True)
    except (RuntimeError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: these weights are damaged or not this network's ({one_line(error)[:160]}); copy the bundle again"
        ) from error
    return network.eval()
