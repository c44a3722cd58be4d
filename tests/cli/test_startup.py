import json
import shutil
import subprocess
import sys

import nibabel as nib
import numpy as np

from trusseg.bundle import INFERENCE, bundle_root

# Runs the command as its script does, or as a Python program would, and prints whether MONAI has Ignite.
PROGRAM = """
import sys
from trusseg.cli import main
assert main({arguments}) == 0
print("ignite" in sys.modules)
import ignite, matplotlib, scipy.signal
"""


def sees_ignite(*words, arguments=""):
    command = [sys.executable, "-c", PROGRAM.format(arguments=arguments), "predict", *map(str, words)]
    return subprocess.check_output(command, text=True).split()[-1] == "True"


def test_the_command_spares_what_it_does_not_need_and_gives_the_same_mask(scan, segmenter, tmp_path):
    assert not sees_ignite(scan, "-o", tmp_path / "out", "--device", "cpu")
    assert np.array_equal(nib.load(tmp_path / "out" / "scan" / "mask.nii.gz").dataobj, segmenter(scan).mask)


def test_a_program_that_calls_the_command_keeps_all_of_monai(scan, tmp_path):
    assert sees_ignite(scan, "-o", tmp_path / "out", arguments="sys.argv[1:]")


def test_a_bundle_with_more_of_monai_gets_its_optional_packages(scan, tmp_path):
    bundle = shutil.copytree(bundle_root("ensemble"), tmp_path / "bundle")
    config = json.loads((bundle / INFERENCE).read_text())
    config["postprocessing"]["transforms"].append({"_target_": "RemoveSmallObjectsd", "keys": "pred"})
    (bundle / INFERENCE).write_text(json.dumps(config))
    assert sees_ignite(scan, "-o", tmp_path / "out", "--model", bundle)
