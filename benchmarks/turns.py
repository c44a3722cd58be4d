"""What it changes that the ensemble's members take turns on thin slices, against every member on every slice."""

from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from withheld import reach_mm

from trusseg import Segmenter
from trusseg.geometry.overlap import dice
from trusseg.io.dataset import read_sound_cases


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    in_turns, on_every_slice = Segmenter(), Segmenter()
    on_every_slice.pipeline.inferer.step_mm = None
    for folder in parser.parse_args().data:
        changes, moves_mm = [], []
        for case in read_sound_cases(folder):
            new, old = (case.image.axial(segmenter(case.image).mask) > 0 for segmenter in (in_turns, on_every_slice))
            truth = case.mask.axial(case.mask.voxels) > 0
            changes.append(100 * (dice(new, truth) - dice(old, truth)))
            moves_mm.append(np.abs(reach_mm(new, old, case.image.slice_distance_mm)).max())
        print(
            f"{folder.name}: Dice changes by {np.mean(changes):+.2f} on average and {min(changes):+.2f} at worst; "
            f"an end moves by {max(moves_mm):.1f} mm at most"
        )


if __name__ == "__main__":
    main()
