"""A mask's surface as binary STL."""

from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from skimage.measure import marching_cubes

from trusseg.geometry.boxes import bounding_box

_HEADER = b"trusseg, automatic and unapproved. Millimetres. SPACE=LPS".ljust(80)  # 3D Slicer reads the last word.
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])
_LEVEL = 0.499  # At exactly a half, voxels that touch along an edge give a surface that is not a manifold.
_FACETS_AT_ONCE = 2**14


def _facets(corners: np.ndarray) -> np.ndarray:
    """STL's records for (N, corner, axis) triangles."""
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    facets = np.zeros(len(corners), _FACET)
    facets["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    facets["corners"] = corners
    return facets


def write_stl(path: Path, mask: np.ndarray, to_lps: np.ndarray) -> None:
    """A closed surface between the 3D mask's voxels and their neighbours, facing outwards. `to_lps` is its affine."""
    vertices, faces = np.empty((0, 3)), np.empty((0, 3), int)
    if mask.any():
        box = bounding_box(mask > 0)
        vertices, faces, *_ = marching_cubes(
            np.pad(mask[box], 1), _LEVEL, gradient_direction="ascent", method="lorensen"
        )
        vertices = apply_affine(to_lps, vertices + [side.start - 1 for side in box])
        faces = faces[:, :: 1 if np.linalg.det(to_lps) > 0 else -1]
    with path.open("wb") as file:
        file.write(_HEADER + len(faces).to_bytes(4, "little"))
        for first in range(0, len(faces), _FACETS_AT_ONCE):
            file.write(_facets(vertices[faces[first : first + _FACETS_AT_ONCE]]).data)
