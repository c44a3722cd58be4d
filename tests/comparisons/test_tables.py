import subprocess
import sys


def test_one_command_trains_every_arm_and_prints_every_table(tmp_path, repository, write_dataset):
    data = write_dataset(tmp_path / "data", 2)
    options = ["--mri", data / "labels", "--epochs=1", "--steps-per-epoch=1", "--encoder-weights=none", "--jobs=2"]
    command = [sys.executable, repository / "benchmarks" / "tables.py", data, data, tmp_path / "work", *options]
    rows = [line.split("|") for line in subprocess.check_output(command, text=True).splitlines() if "±" in line]
    methods = {row[1].strip() for row in rows}
    assert {"U-Net", "STAPLE", "Dropout and the fit", "One CNN, adaptive sampling", "Full method, MRI shapes"} < methods
    assert len(rows) == 27 and all(0 <= float(row[2].split()[0]) <= 100 for row in rows)
