"""Times the steps of the ensemble's default training, on a data set."""

import tempfile
from argparse import ArgumentParser
from itertools import islice
from pathlib import Path

from timing import restart_limited_to_avx2, seconds_of

STEPS = 60


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--avx2", action="store_true", help="as on a CPU without AVX-512 and bfloat16")
    options = parser.parse_args()
    if options.avx2:
        restart_limited_to_avx2()

    from trusseg.bundle import TRAIN, bundle_root, open_config
    from trusseg.engines.data.affinity import no_affinity
    from trusseg.engines.data.sampling import AdaptiveSampler

    with tempfile.TemporaryDirectory() as scratch:
        choices = {"dataset_dir": options.data, "output_dir": Path(scratch), "steps_per_epoch": STEPS, "epochs": 1}
        run = open_config(bundle_root("ensemble"), TRAIN, **choices).get_parsed_content("train#trainer")
        sampler = AdaptiveSampler(run.dataset, no_affinity(run.dataset), run.recipe, 0, is_gland=True)
        stage = run.cnn_stage("members.0", run.network, sampler, 0, pretrained=None)
        list(islice(stage.batches(first_step=1), STEPS))  # Sweeps are simulated once, when they are first drawn.
        print(f"A step of {run.recipe.batch_size} slices: {seconds_of(stage.fit) / STEPS:.3f} s on {run.device}")


if __name__ == "__main__":
    main()
