import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tb_debugger_plugin.tensors.health import first_non_finite, health_of


def assert_agrees_with_numpy(array):
    health, wide = health_of(array), array.astype(np.float64).ravel()
    finite = wide[np.isfinite(wide)]
    assert health.count == array.size
    assert health.nan == np.isnan(wide).sum()
    assert (health.neg_inf, health.pos_inf) == (np.isneginf(wide).sum(), np.isposinf(wide).sum())
    assert (health.negative, health.zero) == ((finite < 0).sum(), (finite == 0).sum())
    if finite.size:
        scale = np.abs(finite).max()
        assert (health.min, health.max) == (finite.min(), finite.max())
        assert health.mean == pytest.approx(finite.mean(), abs=1e-9 * scale)
        assert health.variance == pytest.approx(finite.var(), abs=1e-9 * scale**2)


@given(
    arrays.arrays(
        st.sampled_from([np.float16, np.float32, np.int32, np.uint8, np.bool_]),
        arrays.array_shapes(min_dims=0, min_side=0, max_side=9),
    )
)
def test_health_is_what_numpy_gives(array):
    assert_agrees_with_numpy(array)


@pytest.mark.parametrize("dtype", [np.float64, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_a_tensor_of_many_blocks(dtype):
    array = np.random.default_rng(0).normal(np.linspace(-5, 50, 300_000)).astype(dtype)
    array[:70_000], array[-1], array[-2] = np.nan, np.inf, -np.inf
    assert_agrees_with_numpy(array)


def test_a_complex_number_counts_by_its_magnitude():
    health = health_of(np.complex64([3 + 4j, complex(np.inf, np.nan), complex(0, -np.inf)]))
    assert (health.max, health.nan, health.pos_inf) == (5, 1, 1)


def test_the_first_non_finite_element():
    array = np.zeros((3, 4))
    assert first_non_finite(array) is None
    array[2, 0], array[1, 3] = np.nan, -np.inf
    assert first_non_finite(array) == (1, 3)
    assert first_non_finite(np.array(np.nan)) == ()
