"""Scoring each training case with the one member that did not train on it."""

from pathlib import Path

import numpy as np
import torch

from trusseg.bundle import open_config
from trusseg.engines.recipe import FOLDS
from trusseg.engines.training_set import TrainingSet
from trusseg.errors import InputError
from trusseg.evaluation import CaseScore, score_case
from trusseg.io.dataset import read_dataset
from trusseg.pipeline import Pipeline


def score_out_of_fold(
    root: Path, dataset: TrainingSet, seed: int, device: torch.device
) -> tuple[list[CaseScore], list[int]]:
    """Each case's score and fold, through the stored weights and the bundle's own pipeline, on the label's grid."""
    pipeline: Pipeline = open_config(root, device=device).get_parsed_content("pipeline")
    members = list(pipeline.network.get_submodule("members").children())
    fold_of = np.argmax([dataset.held_out_cases(fold, seed) for fold in range(FOLDS)], axis=0).tolist()
    scores = []
    for case, fold in zip(read_dataset(dataset.folder, dataset.label), fold_of, strict=True):
        if isinstance(case, InputError):
            raise case
        pipeline.network.members = torch.nn.ModuleList([members[fold]])
        mask = pipeline.run(case.image)["pred"][0].numpy()
        scores.append(score_case(case.name, case.image.axial(mask) > 0, case.mask))
    return scores, fold_of
