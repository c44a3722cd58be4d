"""Keeping NumPy's threads off the cores that PyTorch needs."""

from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)  # It searches the loaded libraries, which takes milliseconds.


def one_blas_thread() -> AbstractContextManager:
    """For matrix products too small to gain by more threads, which would then spin while the networks run."""
    return _controller().limit(limits=1, user_api="blas")
