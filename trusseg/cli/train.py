"""Train a five-fold ensemble on labelled scans. The same command resumes an interrupted run."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from trusseg.cli.options import add_device, add_label, add_output


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="a folder with images/, labels/ and optionally patients.csv")
    add_output(parser, "BUNDLE", "a new or empty folder for the bundle")
    parser.add_argument("--method", choices=["ensemble"], default="ensemble")
    parser.add_argument("--preset", choices=["default", "paper"], default="default")
    add_label(parser)
    parser.add_argument(
        "--structure", default="Prostate", help="the name of what the labels outline (default: Prostate)"
    )
    parser.add_argument(
        "--fold", type=int, choices=range(5), help="train only this fold; the last to end writes the bundle"
    )
    for name in ("epochs", "steps-per-epoch", "batch-size", "seed"):
        parser.add_argument(f"--{name}", type=int, metavar="N", help="replaces the preset's")
    parser.add_argument(
        "--encoder-weights",
        metavar="FILE",
        help="ResNet-18 weights for the default preset, or none to start at random (default: from huggingface.co)",
    )
    add_device(parser)


def run(options: Namespace) -> int:
    from tqdm.contrib.logging import logging_redirect_tqdm

    from trusseg.bundle import TRAIN, bundle_root, checked_structure, open_config
    from trusseg.devices import choose_device
    from trusseg.engines.pretrained import NO_PRETRAINING

    numbers = ("preset", "label", "fold", "epochs", "steps_per_epoch", "batch_size", "seed")
    weights = options.encoder_weights
    config = open_config(
        bundle_root(options.method),
        TRAIN,
        dataset_dir=options.data,
        output_dir=options.output,
        device=choose_device(options.device),
        structure=checked_structure(options.structure),
        encoder_weights=weights if weights in (None, NO_PRETRAINING) else Path(weights),
        **{name: getattr(options, name) for name in numbers},
    )
    logger = logging.getLogger("trusseg")
    logger.setLevel(logging.INFO)
    with logging_redirect_tqdm([logger]):
        config.get_parsed_content("train#trainer").run()
    return 0
