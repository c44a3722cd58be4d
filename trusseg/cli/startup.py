"""Starting faster."""

import gc
import sys
from importlib import import_module


def import_monai() -> None:
    """It makes many objects that last, and searching them for garbage, then and at exit, takes a second."""
    if "monai" not in sys.modules:
        gc.disable()
        import_module("monai")
        gc.freeze()
        gc.enable()
