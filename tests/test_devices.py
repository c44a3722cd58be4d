import os
import subprocess
import sys

import pytest
import torch
from timing import AVX2

from trusseg.devices import choose_device, training_device


@pytest.mark.parametrize(("has_mps", "expected"), [(True, "mps"), (False, "cpu")])
def test_an_apple_gpu_segments_but_does_not_train(has_mps, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)
    assert choose_device().type == expected
    assert choose_device("cpu").type == training_device().type == training_device("mps").type == "cpu"


def test_bfloat16_is_not_chosen_when_the_instructions_are_limited():
    code = "import torch, trusseg.devices as d; print(d.has_fast_bfloat16(torch.device('cpu')))"
    assert subprocess.check_output([sys.executable, "-c", code], env=os.environ | AVX2).strip() == b"False"
