import os
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from trusseg import Segmenter
from trusseg.cli import main
from trusseg.phantom import make_phantom

settings.register_profile(
    "seeded", derandomize=True, max_examples=25, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parents[1]


@pytest.fixture(scope="session")
def real_data(repository):
    """Real scans, which are not part of the project."""
    folder = Path(os.environ.get("TRUSSEG_DATA", repository.parent / "shared" / "data"))
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no real data in {folder}; set TRUSSEG_DATA")
    return folder


@pytest.fixture(scope="session")
def segmenter():
    return Segmenter(device="cpu")


@pytest.fixture(scope="session")
def phantom():
    return make_phantom(3, spacing_mm=(0.5, 0.6, 4.0))


@pytest.fixture(scope="session")
def save():
    """Writes NIfTI with nibabel alone. Three numbers stand for the affine of that spacing in LPS."""

    def write(path, voxels, geometry=(0.5, 0.6, 4.0)):
        affine = np.diag([*np.multiply(geometry, (-1, -1, 1)), 1]) if np.ndim(geometry) == 1 else geometry
        path.parent.mkdir(parents=True, exist_ok=True)
        nib.save(nib.Nifti1Image(voxels.astype(np.uint8) if voxels.dtype == bool else voxels, affine), path)
        return path

    return write


@pytest.fixture
def scan(tmp_path, phantom, save):
    return save(tmp_path / "in" / "scan.nii.gz", phantom.image.voxels)


@pytest.fixture
def cli(capfd):
    """Runs the command in this process, and returns its status, output and error output."""

    def run(*arguments):
        capfd.readouterr()
        return main([str(argument) for argument in arguments]), *capfd.readouterr()

    return run


@pytest.fixture(scope="session")
def write_dataset(save):
    def write(folder, count=3):
        for seed in range(count):
            image, mask = make_phantom(seed, spacing_mm=(0.8, 0.8, 10))
            save(folder / "images" / f"case{seed}.nii.gz", image.voxels, image.affine)
            save(folder / "labels" / f"case{seed}.nii.gz", mask, image.affine)
        return folder

    return write
