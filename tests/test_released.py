"""`released/` holds the ensemble's configs as version 0.1.0 wrote them into users' bundles. Never edit them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from trusseg import Segmenter
from trusseg.bundle import TRAIN, bundle_root, open_config
from trusseg.server.shelf import Shelf


@pytest.fixture
def released(tmp_path):
    root = shutil.copytree(bundle_root("ensemble"), tmp_path / ".trusseg" / "ensemble" / "1")
    shutil.copytree(Path(__file__).with_name("released"), root / "configs", dirs_exist_ok=True)
    return root


def test_its_bundle_predicts_takes_corrections_and_is_served(released, tmp_path, scan, phantom, segmenter):
    options = {"corrections": phantom.mask, "corrected_slices": [9]}
    assert np.array_equal(Segmenter(released)(scan, **options).mask, segmenter(scan, **options).mask)
    assert Shelf(tmp_path, None, torch.device("cpu")).served()["ensemble"] == released


def test_its_training_config_builds_a_trainer(released, tmp_path, write_dataset):
    trainer = open_config(released, TRAIN, dataset_dir=write_dataset(tmp_path / "data")).get_parsed_content(
        "train#trainer"
    )
    assert trainer.run_settings["epochs"] == 20 and trainer.structure == "Prostate"
