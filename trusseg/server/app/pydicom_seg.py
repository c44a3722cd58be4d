"""Stands in for pydicom-seg, which MONAI Label imports for DICOMweb alone, and which fails with pydicom 3."""
