import pytest

from trusseg import InputError
from trusseg.io import find_cases


def test_every_input_gets_its_own_safe_name(tmp_path):
    for name in (
        "a/scan.nii",
        "a/scan_2.nii",
        "b/Scan.NRRD",
        "b/summary.csv.mha",
        "b/v1.2.nii.gz",
        "b/._scan.nii",
        "b/notes.txt",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    cases = find_cases([tmp_path / "a", tmp_path / "b", tmp_path / "a" / "scan.nii", tmp_path / "...nii"])
    assert sorted(case.name for case in cases) == ["Scan_3", "case", "scan", "scan_2", "summary.csv_2", "v1.2"]


def test_a_folder_without_images_is_an_error(tmp_path):
    with pytest.raises(InputError, match="holds no"):
        find_cases([tmp_path])
