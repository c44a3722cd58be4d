"""Ends and tapers on ellipsoids, whose areas are known on paper."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from trusseg.steps.ends import find_ends, given_ends
from trusseg.steps.taper import fit_to_ends
from trusseg.steps.zones import zone_shares


def evidence(apex, base, step, width=45):
    z = np.arange(0, 90, step)
    areas = np.pi * width**2 / 4 * np.maximum(1 - ((2 * z - apex - base) / (base - apex + 4)) ** 2, 0)
    return zone_shares(z, apex, base), areas, z


@given(apex=st.floats(8, 30), length=st.floats(30, 52), step=st.sampled_from([0.5, 0.8, 2.4, 5]))
def test_clear_evidence_gives_the_ends_within_a_slice(apex, length, step):
    ends = find_ends(*evidence(apex, apex + length, step), step)
    assert not ends.is_reversed
    assert [ends.inferior_mm, ends.superior_mm] == pytest.approx([apex, apex + length], abs=max(2, 0.7 * step))


def test_on_thin_slices_an_end_follows_its_evidence_without_jumps():
    apexes = [find_ends(*evidence(apex, 60, 0.8), 0.8).inferior_mm for apex in np.arange(15, 17, 0.1)]
    assert np.diff(apexes).min() > 0 and np.diff(apexes).max() < 0.4


def test_a_sweep_that_runs_from_base_to_apex_gets_the_same_ends():
    zones, areas, z = evidence(15, 60, 1)
    ends = find_ends(zones[::-1], areas[::-1], z, 1)
    assert ends.is_reversed and [ends.inferior_mm, ends.superior_mm] == pytest.approx([89 - 60, 89 - 15], abs=2)


def test_slices_that_go_blank_inside_do_not_end_the_gland_and_a_far_false_one_does_not_extend_it():
    zones, areas, z = evidence(15, 60, 2.5)
    zones[13:15], areas[13:15] = [0.5, 0, 0, 0, 0.5], 0
    zones[31:34], areas[31:34] = [0, 0, 0.3, 0.6, 0.1], 2000
    ends = find_ends(zones, areas, z, 2.5)
    assert [ends.inferior_mm, ends.superior_mm] == pytest.approx([15, 60], abs=2.5)


def test_a_sweep_that_stops_inside_the_gland_keeps_its_last_slice():
    zones, areas, z = (values[:40] for values in evidence(15, 60, 1))
    assert find_ends(zones, areas, z, 1).superior_mm > 48


def cylinder(count, radius=20):
    x, y = np.ogrid[-32:32, -32:32]
    return np.repeat(1 / (1 + np.exp(np.hypot(x, y) - radius))[..., None], count, axis=2).astype(np.float32)


@given(first=st.integers(0, 8), length=st.integers(0, 11), blank=st.sets(st.integers(0, 19), max_size=12))
def test_the_gland_fills_exactly_the_given_range_in_one_piece(first, length, blank):
    probability, ends = cylinder(20), given_ends((first, first + length), 4)
    probability[..., list(blank - {first + length // 2})] = 0
    mask = fit_to_ends(probability, ends, np.array([1, 1, 4])) > 0.5
    assert np.flatnonzero(mask.any(axis=(0, 1))).tolist() == list(range(first, first + length + 1))
    assert ndimage.label(mask)[1] == 1


def test_a_cylinder_is_tapered_at_both_ends_and_keeps_its_middle():
    probability, ends = cylinder(40), given_ends((0, 39), 1)
    fitted = fit_to_ends(probability, ends, np.ones(3))
    areas = (fitted > 0.5).sum(axis=(0, 1)) / (np.pi * 20**2)
    assert areas[0] < 0.45 and areas[-1] < 0.6 and (np.diff(areas[:20]) >= 0).all() and (np.diff(areas[20:]) <= 0).all()
    assert np.array_equal(fitted[..., 16:28], probability[..., 16:28])


def test_no_gland_is_invented_where_the_networks_see_none():
    assert not fit_to_ends(np.zeros((9, 9, 5)), given_ends((1, 3), 1), np.ones(3)).any()
