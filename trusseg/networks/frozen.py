"""A network's faster twin, for inference: batch norm folded into the convolutions, and bfloat16 where it is fast."""

import copy
from itertools import pairwise

import torch
from torch import nn

from trusseg.devices import has_fast_bfloat16
from trusseg.networks.multiscale import MultiScaleNet


def _twin(module: nn.Module) -> nn.Module:
    """New modules around the same tensors."""
    twin = copy.copy(module)
    twin._modules = {name: None if child is None else _twin(child) for name, child in module._modules.items()}
    twin._parameters = dict(module._parameters)
    return twin


def _fold_and_cast(cnn: MultiScaleNet, dtype: torch.dtype) -> None:
    """Here and in MONAI's ResNet, a batch norm is registered right after the convolution that feeds it."""
    for parent in list(cnn.modules()):
        for (_, conv), (name, norm) in pairwise([*parent.named_children(), ("", None)]):
            if not isinstance(conv, nn.Conv2d | nn.ConvTranspose2d):
                continue
            weight, bias = conv.weight, conv.bias
            if isinstance(norm, nn.BatchNorm2d) and norm.running_var is not None and norm.running_mean is not None:
                scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
                weight = weight * scale.view(-1, 1, 1, 1)
                bias = norm.bias + scale * ((0 if bias is None else bias) - norm.running_mean)
                parent.add_module(name, nn.Identity())
            conv.weight = nn.Parameter(weight.to(dtype, memory_format=torch.channels_last), False)
            conv.bias = None if bias is None else nn.Parameter(bias.to(dtype), False)


@torch.no_grad()
def freeze(network: nn.Module, device: torch.device) -> nn.Module:
    """The original stays as it is."""
    if not any(isinstance(module, MultiScaleNet) for module in network.modules()):
        return network
    twin = _twin(network)
    # A GPU has time to spare, and keeps float32.
    dtype = torch.bfloat16 if device.type == "cpu" and has_fast_bfloat16(device) else torch.float32
    for module in list(twin.modules()):
        if isinstance(module, MultiScaleNet):
            _fold_and_cast(module, dtype)
    return twin
