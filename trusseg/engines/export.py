"""Writing trained folds as a bundle of the same form as the shipped one."""

import hashlib
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from trusseg.bundle import FORMAT_VERSION, INFERENCE, METADATA, SHAPES, TRAIN, WEIGHTS, read_config
from trusseg.engines.calibration import calibrate_gate
from trusseg.engines.checkpoints import save_tensors
from trusseg.engines.out_of_fold import run_out_of_fold
from trusseg.engines.training_set import TrainingSet
from trusseg.evaluation import CASE_COLUMNS, summarise
from trusseg.io.atomic import replacing, write_json, write_text
from trusseg.io.tables import write_table
from trusseg.shape_model.plot import plot_modes
from trusseg.shape_model.shapes import load_shapes
from trusseg.templates import render
from trusseg.version import __version__

_SCHEMA = "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/meta_schema_20240725.json"
_CURVES = {"loss": "Training loss", "dice": "Held-out Dice", "slice_hausdorff_mm": "Held-out slice Hausdorff (mm)"}


def _ensemble_weights(folds: Sequence[Mapping[str, Any]]) -> dict[str, torch.Tensor]:
    """The state dict of an `Ensemble`, in float16 wherever the values fit."""
    limit = torch.finfo(torch.float16).max
    return {
        f"members.{index}.{key}": (
            value.half() if value.is_floating_point() and value.abs().max() < limit else value
        ).contiguous()
        for index, fold in enumerate(folds)
        for key, value in fold["network"].items()
    }


def _write_curves(docs: Path, folds: Sequence[Mapping[str, Any]]) -> None:
    rows = [{"fold": index, **row} for index, fold in enumerate(folds) for row in fold["curve"]]
    write_table(docs / "learning_curves.csv", ["fold", "epoch", *_CURVES], rows)
    figure = Figure(figsize=(11, 3), layout="constrained")
    for column, (key, title) in enumerate(_CURVES.items()):
        axes = figure.add_subplot(1, len(_CURVES), column + 1, title=title, xlabel="Epoch")
        for index, fold in enumerate(folds):
            axes.plot(
                *zip(*((row["epoch"], row[key]) for row in fold["curve"]), strict=True), ".-", label=f"Fold {index}"
            )
    axes.legend()
    with replacing(docs / "learning_curves.png") as partial:
        figure.savefig(partial, dpi=80, metadata={"Software": None})


def _tensor_format(kind: str, value_range: list[int], channels: Sequence[str]) -> dict[str, Any]:
    return {
        "type": "image",
        "format": kind,
        "modality": "US",
        "num_channels": len(channels),
        "spatial_shape": ["16*n", "16*n"],
        "dtype": "float32",
        "value_range": value_range,
        "is_patch_data": False,
        "channel_def": {str(index): channel for index, channel in enumerate(channels)},
    }


def _metadata(weights_digest: str, members: int, details: dict[str, Any]) -> dict[str, Any]:
    return {
        "schema": _SCHEMA,
        "name": "trusseg ensemble",
        "version": f"{__version__}+{weights_digest[:8]}",
        "monai_version": version("monai"),
        "pytorch_version": version("torch").partition("+")[0],
        "numpy_version": version("numpy"),
        "required_packages_version": {"trusseg": __version__},
        "task": f"{details['structure']} segmentation in transrectal ultrasound",
        "description": "A five-fold ensemble of multi-scale CNNs that segments axial slices",
        "authors": "Trained with trusseg",
        "copyright": "See docs/README.md",
        "intended_use": "Research only. This is not a medical device.",
        "network_data_format": {
            "inputs": {"image": _tensor_format("magnitude", [0, 2], ["B-mode"])},
            "outputs": {"pred": _tensor_format("probability", [0, 1], [f"member {k}" for k in range(members)])},
        },
        "trusseg": {"format_version": FORMAT_VERSION, **details},
    }


def write_bundle(
    root: Path,
    template: Path,
    dataset: TrainingSet,
    folds: Sequence[Mapping[str, Any]],
    run_settings: dict[str, Any],
    structure: str,
    device: torch.device,
) -> None:
    """Write the bundle from the folds' checkpoints, around its shape models. Metadata, written last, completes it."""
    inference = read_config(template, INFERENCE)
    inference["network_def"] = {
        "_target_": "trusseg.networks.Ensemble",
        "members": len(folds),
        **run_settings["architecture"],
    }
    write_json(root / INFERENCE, inference)
    write_json(root / TRAIN, read_config(template, TRAIN))
    save_tensors(root / WEIGHTS, _ensemble_weights(folds))

    docs = root / "docs"
    _write_curves(docs, folds)
    plot_modes(load_shapes(root / SHAPES), docs / "shape_modes.png")
    scores, agreements = run_out_of_fold(root, dataset, run_settings["seed"], device)
    write_table(docs / "out_of_fold.csv", [*CASE_COLUMNS, "fold"], [score.row for score in scores])
    inference["agreement_gate"] = calibrate_gate(agreements, len(set(dataset.patients)))
    write_json(root / INFERENCE, inference)
    details = {
        "structure": structure,
        "data": {"cases": len(dataset.names), "patients": len(set(dataset.patients)), "slices": len(dataset)},
        "training": run_settings,
        "out_of_fold": summarise(scores),
    }
    write_text(docs / "README.md", render("model_card.md.jinja", **details))
    write_json(
        root / METADATA, _metadata(hashlib.sha256((root / WEIGHTS).read_bytes()).hexdigest(), len(folds), details)
    )
