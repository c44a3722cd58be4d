"""Setting the process up for speed."""

import gc
import json
import os
import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from trusseg.bundle import INFERENCE, bundle_root, read_config, read_metadata

_NOT_FOR_SEGMENTING = (
    *("ignite", "matplotlib", "tensorboard", "tensorboardX", "mlflow"),  # Training and plots.
    *("huggingface_hub", "requests", "torchvision", "transformers", "onnx", "onnxruntime"),  # Other models.
    *("pandas", "itk", "cv2", "scipy.signal", "skimage.morphology"),  # Other readers and transforms.
)


def share_cores() -> None:
    """Make PyTorch's idle threads give way soon. It reads this when it is imported, and child processes inherit it.

    By default they spin a hundred times as long, on the cores that another job's threads are waiting for.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")


def _needs_more_of_monai(model: str | Path) -> bool:
    """Whether a bundle's inference names anything but trusseg's own parts and the two that those take from MONAI."""
    root = bundle_root(model)
    read_metadata(root)  # Refuses what is no bundle.
    text = json.dumps(read_config(root, INFERENCE))
    classes = re.findall(r'"_target_": "([^"]*)"', text)
    modules = re.findall(r'"\$(?:from|import) (\w+)', text)
    named = {name.partition(".")[0] for name in (*classes, *modules)}
    return "monai" in text or not named <= {"trusseg", "pathlib", "Compose", "DivisiblePadd"}


def import_monai(hidden: Sequence[str] = ()) -> None:
    """It makes many objects that last, and searching them for garbage, then and at exit, would take a second.

    MONAI takes the `hidden` packages for missing, for as long as the process lives. Other code can import them later.
    """
    if "monai" in sys.modules:
        return
    hidden = [name for name in hidden if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # Python refuses to import a name set to None.
    gc.disable()
    try:
        import_module("monai.bundle")
    finally:
        gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]


def import_monai_to_segment(options: Namespace) -> None:
    """MONAI imports each optional package that it finds, which doubles its time. Hide those that the model can spare.

    That is safe only if the command is all that the process does.
    """
    can_spare = options.is_whole_process and not _needs_more_of_monai(options.model)
    import_monai(_NOT_FOR_SEGMENTING if can_spare else ())
