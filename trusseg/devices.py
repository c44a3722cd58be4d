"""Where the networks run."""

import torch

from trusseg.runtime.errors import InputError, one_line
from trusseg.runtime.processes import local_rank


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device or, without a name, an NVIDIA or Apple GPU if there is one.

    Under torchrun each process takes an NVIDIA GPU of its own.
    """
    if name is None and not torch.cuda.is_available():
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    if name is None or str(name) == "cuda":
        name = "cuda" if local_rank() is None else f"cuda:{local_rank()}"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"the device {str(name)!r} cannot be used ({one_line(error)[:120]}); set `device` to cpu"
        ) from error


def training_device(name: str | torch.device | None = None) -> torch.device:
    """`choose_device`, but the CPU in place of an Apple GPU, on which PyTorch lacks operations that training needs."""
    device = torch.device("cpu") if str(name).startswith("mps") else choose_device(name)
    return torch.device("cpu") if device.type == "mps" else device


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulated, it is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    has_instructions = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()  # Public only after PyTorch 2.8.
    return has_instructions and torch.ops.mkldnn._is_mkldnn_bf16_supported()  # ONEDNN_MAX_CPU_ISA may forbid them.
