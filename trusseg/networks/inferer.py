"""Running a 2D network over a volume."""

from collections.abc import Callable
from typing import Any

import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from torch import nn

from trusseg.networks.ensemble import Ensemble
from trusseg.networks.frozen import freeze
from trusseg.networks.turns import fill_between, slices_of_turn
from trusseg.steps.sweep import STEPS_KNOWN

_LARGER_ON_A_GPU = 16


def _parameters(network: nn.Module) -> list[nn.Parameter]:
    """As `network.parameters()`, in a fraction of its time, which matters when each call is for one live frame."""
    modules, parameters = [network], []
    for module in modules:
        modules += [child for child in module._modules.values() if child is not None]
        parameters += [tensor for tensor in module._parameters.values() if tensor is not None]
    return parameters


def _slice_distance_mm(volume: torch.Tensor) -> float | None:
    """None if the volume's metadata does not give one."""
    if not isinstance(volume, MetaTensor) or not volume.meta.get(STEPS_KNOWN, True):
        return None
    return float(volume.affine[:3, 2].norm())


class AxialInferer(Inferer):
    """Runs a 2D network over the slices of (B, 1, X, Y, Z) volumes, in batches of about `batch_pixels`.

    The result, (B, channels, X, Y, Z), is on the CPU. A pixel gets 0 if its slice is black all over.

    Args:
        step_mm: on slices that lie at most half of this apart, the members of an `Ensemble` take turns. Each looks at
            a slice at least so often, and its logits are interpolated in between. That needs `MetaTensor`s with a
            known distance between slices. Otherwise, and by default, the whole network looks at every slice.
    """

    def __init__(self, *, batch_pixels: int = 2**18, step_mm: float | None = None) -> None:
        super().__init__()
        self.batch_pixels, self.step_mm = batch_pixels, step_mm
        self._frozen: tuple[object, Callable[..., Any]] | None = None

    def _fastest(self, network: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
        """The frozen twin, made again if the weights have been loaded, trained or moved since."""
        if not isinstance(network, nn.Module) or network.training:
            return network
        state = [(tensor.data_ptr(), tensor.is_inference() or tensor._version) for tensor in _parameters(network)]
        if (frozen := self._frozen) is None or frozen[0] != state:
            frozen = self._frozen = state, freeze(network, device)
        return frozen[1]

    def _batches(self, slices: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """(N, 1, X, Y) slices in batches of nearly equal size."""
        pixels = self.batch_pixels * (1 if slices.is_cpu else _LARGER_ON_A_GPU)
        most = max(1, pixels // slices[0].numel())
        return slices.tensor_split(-(-len(slices) // most))

    def _stride(self, volume: torch.Tensor) -> int:
        """How many slices a member may move on."""
        distance_mm = _slice_distance_mm(volume)
        if self.step_mm is None or distance_mm is None:
            return 1
        return max(1, int(self.step_mm / distance_mm + 0.01))  # Headers round their distances.

    def _in_turns(self, ensemble: Ensemble, slices: torch.Tensor, imaged: torch.Tensor, stride: int) -> torch.Tensor:
        """The ensemble's output for all slices, of which each member sees every `stride`-th."""
        heads = []
        for index, member in enumerate(ensemble.members):
            seen = slices_of_turn(imaged, stride, first=index * stride // len(ensemble.members))
            maps, zones = zip(*map(member.heads, self._batches(slices[seen])), strict=True)
            heads.append((fill_between(torch.cat(maps), seen), fill_between(torch.cat(zones), seen)))
        return ensemble.probabilities(heads).cpu()

    def _infer(self, volume: torch.Tensor, network: Callable[..., Any], *args: Any, **kwargs: Any) -> torch.Tensor:
        """From one (1, X, Y, Z) volume to (Z, channels, X, Y)."""
        slices = volume.as_subclass(torch.Tensor).movedim(3, 0).contiguous()
        imaged = slices.flatten(1).amax(dim=1).cpu() > 0
        if isinstance(network, Ensemble) and imaged.any():
            outputs = self._in_turns(network, slices, imaged, self._stride(volume))
        else:
            outputs = torch.cat([network(batch, *args, **kwargs).cpu() for batch in self._batches(slices)])
        outputs[~imaged] = 0
        return outputs

    def __call__(self, inputs: torch.Tensor, network: Callable[..., Any], *args: Any, **kwargs: Any) -> torch.Tensor:
        network = self._fastest(network, inputs.device)
        with torch.no_grad():
            outputs = [self._infer(volume, network, *args, **kwargs) for volume in inputs]
        result = (outputs[0][None] if len(outputs) == 1 else torch.stack(outputs)).movedim(1, 4)
        return MetaTensor(result).copy_meta_from(inputs) if isinstance(inputs, MetaTensor) else result
