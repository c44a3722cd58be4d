from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trusseg.io.stl import write_stl


def triangles(path):
    return np.frombuffer(path.read_bytes()[84:], [("normal", "3f4"), ("corners", "(3,3)f4"), ("rest", "u2")])["corners"]


@pytest.mark.parametrize("step", [2, -2])
def test_a_ball_has_its_volume_and_place_and_faces_outwards(tmp_path, step):
    x, y, z = np.ogrid[-30:31, -30:31, -10:11]
    affine = np.array([[0.5, 0, 0, 10], [0, 0.6, 0, 20], [0, 0, step, 30], [0, 0, 0, 1]])
    write_stl(tmp_path / "a.stl", (0.5 * x) ** 2 + (0.6 * y) ** 2 + (2 * z) ** 2 < 13**2, affine)
    corners = triangles(tmp_path / "a.stl").astype(float)
    assert np.linalg.det(corners).sum() / 6 == pytest.approx(4 / 3 * np.pi * 13**3, rel=0.02)
    assert corners.mean(axis=(0, 1)) == pytest.approx([25, 38, 30 + 10 * step], abs=0.05)


@given(seed=st.integers(0, 999), density=st.floats(0.1, 0.9))
def test_any_mask_gives_a_closed_surface(tmp_path, seed, density):
    write_stl(tmp_path / "a.stl", np.random.default_rng(seed).random((6, 5, 4)) < density, np.eye(4))
    edges = Counter(
        (a.tobytes(), b.tobytes()) for t in triangles(tmp_path / "a.stl") for a, b in zip(t, t[[1, 2, 0]], strict=True)
    )
    assert edges and all(count == 1 == edges[b, a] for (a, b), count in edges.items())
