import pytest

from trusseg import InputError
from trusseg.io import find_cases, read_image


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
    assert sorted(case.name for case in cases) == ["a_scan", "b_Scan", "case", "scan_2", "summary.csv_2", "v1.2"]


def test_a_folder_without_images_is_an_error(tmp_path):
    with pytest.raises(InputError, match="holds no"):
        read_image(tmp_path)


def test_labels_and_earlier_results_are_not_taken_for_scans(tmp_path):
    for name in (
        "p1/us.nii",
        "p1/us.seg.nrrd",
        "labels/us.nii",
        "out/x/a.nii",
        "old/us/mask.nii.gz",
        "old/us/result.json",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "p1" / "loop").symlink_to(tmp_path)
    assert [case.path for case in find_cases([tmp_path], tmp_path / "out")] == [tmp_path / "p1" / "us.nii"]
