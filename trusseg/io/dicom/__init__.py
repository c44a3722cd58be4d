"""DICOM in and out. Positions here are in DICOM's LPS; an `Image`'s affine is RAS, indexed (column, row, frame)."""

import warnings

# pydicom's warnings quote the values that they are about, which may be a patient's name or dates.
warnings.filterwarnings("ignore", module=r"(py|high)dicom\b")
