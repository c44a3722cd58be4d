"""The quick ways of computing, against NumPy's and SciPy's plain ones."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage, special

from trusseg.geometry.boxes import bounding_box
from trusseg.geometry.logistic import to_logit, to_probability
from trusseg.steps.cleaning import smooth_across_slices
from trusseg.steps.fan import subtract_black

SHAPES = array_shapes(min_dims=3, max_dims=3, max_side=9)
MAPS = arrays(np.float32, SHAPES, elements=st.floats(0, 1, width=32))


@given(arrays(bool, SHAPES).filter(np.any), st.permutations([0, 1, 2]), st.sampled_from([1, -1]))
def test_the_box_is_scipys_in_any_memory_layout(mask, axes, direction):
    mask = mask.transpose(axes)[::direction]
    assert bounding_box(mask) == ndimage.find_objects(mask.astype(int))[0]


@given(MAPS, st.floats(0.1, 1))
def test_smoothing_is_scipys_gaussian(probability, share):
    sigma = share * probability.shape[2]
    expected = ndimage.gaussian_filter1d(probability, sigma, mode="nearest")
    assert np.allclose(smooth_across_slices(probability, np.ones_like(probability), sigma), expected, atol=1e-5)


@given(MAPS)
def test_black_is_numpys_first_percentile(voxels):
    assert np.allclose(subtract_black(voxels), np.maximum(voxels - np.percentile(voxels, 1), 0), atol=2e-5)


@given(MAPS)
def test_logits_are_scipys(probability):
    logits = to_logit(probability, 4)
    assert np.allclose(logits, special.logit(probability).clip(-4, 4), atol=1e-4)
    assert np.allclose(to_probability(logits), special.expit(logits), atol=1e-6)
