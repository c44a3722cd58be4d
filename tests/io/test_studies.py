import numpy as np

from trusseg.io.dataset import read_sound_cases
from trusseg.io.studies import find_studies


def test_no_new_scan_takes_over_the_name_of_an_old_one(tmp_path, save):
    def names():
        return {case.name: case.path for case in find_studies(tmp_path)}

    known = {}
    for path in ("p2/us.nii", "images/b.nii", "p1/us.nii", "p2_us.nii", "B.nii.gz"):
        save(tmp_path / path, np.zeros((2, 2, 2), bool))
        assert all(known.setdefault(name, file) == file for name, file in names().items())
    assert len(names()) == 5 and {"p2_us", "b", "p1_us"} <= known.keys()


def test_submitted_labels_are_the_data_set_unless_the_folder_has_labels_of_its_own(tmp_path, write_dataset):
    labels = write_dataset(tmp_path) / "labels"
    (labels / "final").mkdir()
    (labels / "final" / "case1.nii.gz").write_bytes((labels / "case1.nii.gz").read_bytes())
    assert len(list(read_sound_cases(tmp_path))) == 3
    assert [case.name for case in read_sound_cases(labels / "final")] == ["case1"]
    for path in labels.glob("*.gz"):
        path.unlink()
    assert [case.name for case in read_sound_cases(tmp_path)] == ["case1"]
