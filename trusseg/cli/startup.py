"""Setting the process up for speed."""

import gc
import os
import sys
from importlib import import_module


def share_cores() -> None:
    """Make PyTorch's idle threads give way soon. It reads this when it is imported, and child processes inherit it.

    By default they spin a hundred times as long, on the cores that another job's threads are waiting for.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")


def import_monai() -> None:
    """It makes many objects that last, and searching them for garbage, then and at exit, takes a second."""
    if "monai" not in sys.modules:
        gc.disable()
        import_module("monai")
        gc.freeze()
        gc.enable()
