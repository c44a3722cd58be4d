"""A loaded model for `nnunet.py` to time: for each scan named on a line of input, it prints one call's seconds.

Both programs get voxels that are already in memory, and return a mask on the same grid. With a model's folder, this
runs nnU-Net in its fastest mode, in nnU-Net's own environment; without, trusseg.
"""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial

from timing import seconds_of

Prepare = Callable[[str], Callable[[], object]]  # Reads a scan, and returns the call that segments it.


def load_nnunet(folder: str) -> Prepare:
    import torch
    from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIO
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    predictor = nnUNetPredictor(tile_step_size=1, use_mirroring=False, device=torch.device("cpu"), allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(folder, use_folds=[0])
    return lambda path: partial(predictor.predict_single_npy_array, *SimpleITKIO().read_images([path]))


def load_trusseg() -> Prepare:
    from trusseg import Segmenter
    from trusseg.io import read_image

    segmenter = Segmenter(device="cpu")
    return lambda path: partial(segmenter, read_image(path))


if __name__ == "__main__":
    answers = sys.stdout
    with redirect_stdout(None):
        prepare = load_nnunet(sys.argv[1]) if len(sys.argv) > 1 else load_trusseg()
        for line in sys.stdin:
            print(seconds_of(prepare(line.strip())), file=answers, flush=True)
