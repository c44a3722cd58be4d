"""An override of `train.json` changes the run."""

import json

import monai.bundle
import nibabel as nib
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from trusseg import InputError, Segmenter
from trusseg.bundle import INFERENCE, SHAPES, TRAIN, bundle_root, open_config, read_config, read_metadata
from trusseg.engines.checkpoints import load_checkpoint
from trusseg.engines.data.training_set import TrainingSet
from trusseg.geometry.overlap import dice
from trusseg.runtime.errors import plain_input_errors

UNET = {"_target_": "UNet", "spatial_dims": 2, "in_channels": 1, "out_channels": 1}
UNET |= {"channels": [8, 16, 16], "strides": [2, 2], "norm": "batch"}
SMALL = {"widths": [2] * 5, "tap_widths": [2] * 4, "decoder_widths": [2], "resnet": False}


def small(method):
    """Overrides that shrink the default preset's CNN."""
    cnn = "presets#default#network" + "#localiser" * (method == "bcrnn")
    return {f"{cnn}#{name}": value for name, value in SMALL.items()}


def test_a_unet_learns_and_then_predicts_loads_and_is_fine_tuned(tmp_path, cli, discs):
    root, trained = bundle_root("ensemble"), tmp_path / "unet"
    options = {"epochs": 1, "steps_per_epoch": 40, "batch_size": 4, "learning_rate": 0.05, "simulated_share": 0}
    options |= {"network": {**UNET, "_mode_": "callable"}, "dataset_dir": str(discs), "output_dir": str(trained)}
    options["train#augmentation"] = {"_target_": "Identityd", "keys": "image"}
    monai.bundle.run(config_file=str(root / TRAIN), bundle_root=str(root), crop=[32, 32], **options)
    assert cli("predict", discs / "images", "-o", tmp_path / "out", "--model", trained, "--refine", "none")[0] == 0
    mask, truth = (
        nib.load(path).get_fdata() > 0 for path in (tmp_path / "out/case1/mask.nii.gz", *discs.glob("l*/*1*"))
    )
    assert dice(mask, truth) > 0.8 and read_metadata(trained)["trusseg"]["out_of_fold"]["dice"] > 80

    loaded, slices = monai.bundle.load("unet", bundle_dir=tmp_path, device="cpu").eval(), torch.rand(1, 1, 32, 32)
    assert isinstance(loaded.members[4], monai.networks.nets.UNet)
    assert torch.equal(loaded(slices), Segmenter(trained, device="cpu").pipeline.network(slices))
    assert cli("train", discs, "-o", tmp_path / "again", "--from", trained, "--epochs=1", "--steps-per-epoch=1")[0] == 0


@pytest.mark.parametrize("key", ["network", "network_def"])
def test_a_network_that_is_given_built_is_refused_with_the_fix(tmp_path, discs, key):
    config = open_config(bundle_root("ensemble"), TRAIN, dataset_dir=discs, output_dir=tmp_path / "run", **{key: UNET})
    with pytest.raises(InputError, match='"_mode_": "callable"'), plain_input_errors():
        config.get_parsed_content("run")


def test_the_loss_the_optimiser_and_the_handlers_are_the_configs(tmp_path, discs, training):
    options = {"fold": 0, "epochs": 3, "val_interval": 2, "tensorboard": True, "simulated_share": 0, "schedule": None}
    options |= {"loss": "$lambda logits, target: logits.mean() * 0 + 7", "train#handlers#3#save_interval": 2}
    options |= {"optimizer": {"_target_": "torch.optim.SGD", "_mode_": "callable", "lr": 0.25}, **small("ensemble")}
    training(discs, tmp_path / "run", **options).run()
    saved = load_checkpoint(tmp_path / "run" / "checkpoints" / "fold_0.pt")
    assert [(row["loss"], "dice" in row) for row in saved["history"]["curve"]] == [(7, False), (7, True), (7, False)]
    assert saved["optimizer"]["param_groups"][0].items() >= {"lr": 0.25, "nesterov": False}.items()
    logged = EventAccumulator(str(tmp_path / "run" / "logs" / "fold_0")).Reload()
    assert [event.step for event in logged.Scalars("dice")] == [2] and logged.Scalars("Loss")[0].value == 7
    with pytest.raises(InputError, match="differs in loss"):
        training(discs, tmp_path / "run", **{**options, "loss": {"_target_": "DiceLoss"}}).run()


@pytest.mark.parametrize(("method", "maps"), [("ensemble", 5), ("bcrnn", 4)])
@pytest.mark.parametrize("zones", [False, True])
def test_the_zones_follow_the_maps_and_are_named(tmp_path, discs, training, method, maps, zones):
    training(discs, tmp_path / "run", method, zones=zones, simulated_share=0, **small(method)).run()
    names = list(read_metadata(tmp_path / "run")["network_data_format"]["outputs"]["pred"]["channel_def"].values())
    model = monai.bundle.load("run", bundle_dir=tmp_path, device="cpu").eval()
    outputs = torch.jit.script(model)(torch.rand(1, 1, 32, 32))[0]
    assert len(outputs) == len(names) == maps + 5 * zones and read_config(tmp_path / "run", INFERENCE)["zones"] == zones
    assert np.allclose(outputs[maps:].sum(dim=0).detach(), zones) and ("zone: apex" in names) == zones


@pytest.fixture
def tubes(discs, save):
    """The discs, with a urethra as the label's value 2."""
    for path in (discs / "labels").iterdir():
        label = np.asarray(nib.load(path).dataobj).copy()
        label[44:52, 36:44] = 2
        save(path, label, (0.8, 0.8, 8))
    (discs / "dataset.json").write_text(json.dumps({"labels": {"Prostate": 1, "Urethra": 2}}))
    return discs


@pytest.mark.parametrize("method", ["ensemble", "bcrnn"])
def test_nothing_that_is_known_of_glands_applies_to_a_urethra(tmp_path, cli, tubes, training, monkeypatch, method):
    monkeypatch.setattr(TrainingSet, "simulated", lambda *_: pytest.fail("sweeps are simulated"))
    monkeypatch.setattr("trusseg.transforms.augmentation.place_needles", lambda *_: pytest.fail("needles are drawn"))
    run = tmp_path / "run"
    training(tubes, run, method, label="urethra", zones=True, **small(method)).run()
    config = read_config(run, INFERENCE)
    steps = {step["_target_"].rpartition(".")[2] for step in config["postprocessing"]["transforms"]}
    general = {"FuseMembersd", "SmoothAcrossSlicesd", "RefineShaped", "FlagForReviewd", "RestoreGridd"}
    assert steps - {"CloseWithActiveShaped"} == general and not (run / SHAPES).exists()
    assert (config["zones"], config["shapes"], config["refine"]) == (False, None, "none")
    assert config.get("member_step_mm") is None
    assert not any("zone" in key for key in torch.load(run / "models" / "model.pt"))
    assert Segmenter(run)(tubes / "images" / "case0.nii.gz").structure == "urethra"
    assert "no shapes" in cli("predict", tubes / "images", "-o", tmp_path / "out", "--model", run, "--refine=gland")[2]
    assert "no model of the gland" in cli("train", tubes, "-o", tmp_path / "new", "--from", run, "--label=prostate")[2]


def test_a_urethra_is_not_trained_as_the_gland(tmp_path, cli, tubes):
    train = ["train", tubes, "-o", tmp_path / "run", "--label"]
    assert "the labels outline 'Urethra', not the gland" in cli(*train, 2)[2]
    assert "leave out --shapes and --glands" in cli(*train, "Urethra", "--glands", tubes / "labels")[2]
