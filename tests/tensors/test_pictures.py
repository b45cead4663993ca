import io

import ml_dtypes
import numpy as np
import pytest

from tb_debugger_plugin.tensors.health import health_of
from tb_debugger_plugin.tensors.heat import CODES, MAX_MARKS, ZERO, heat_of
from tb_debugger_plugin.tensors.histogram import histogram_of
from tb_debugger_plugin.tensors.search import KINDS, find_next
from tb_debugger_plugin.tensors.slices import parse_slices, placement
from tb_debugger_plugin.web.page.tensors.elements import to_npy

RANDOM = np.random.default_rng(0).normal(size=(1001, 703))
BAD = {"nan": np.nan, "pos_inf": np.inf, "neg_inf": -np.inf}


@pytest.mark.parametrize("block", [(1, 1), (1, 7), (8, 1), (16, 9), (1001, 703)])
@pytest.mark.parametrize("kind", BAD)
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_one_bad_element_survives_any_reduction(block, kind, dtype):
    matrix = RANDOM.astype(dtype)
    matrix[1000, 701] = BAD[kind]
    heat = heat_of(matrix, block, -5, 5)
    assert np.argwhere(heat.codes == CODES[kind]).tolist() == [[1000 // block[0], 701 // block[1]]]
    assert heat.marks == [(1000, 701, kind)]


@pytest.mark.parametrize(("rare", "common"), [("nan", "neg_inf"), ("neg_inf", "nan")])
def test_a_rare_kind_shows_inside_a_common_one(rare, common):
    matrix = np.full((MAX_MARKS * 4, 8), BAD[common])
    matrix[9, 5] = BAD[rare]
    heat = heat_of(matrix, (4, 4), 0, 0)
    assert heat.marks == [(9, 5, rare)]
    assert np.argwhere(heat.codes != CODES[common]).tolist() == [[2, 1]]


def test_a_block_shows_its_extreme_and_is_zero_only_if_all_of_it_is():
    matrix = np.array([[0, 0, 0, 1e-9, 1, -2, 2, -1]]) * 8e307
    assert heat_of(matrix, (1, 2), -1.6e308, 1.6e308).codes.tolist() == [[ZERO, 130, 4, 255]]


def test_a_histogram_is_numpys():
    array = RANDOM.copy()
    array[3, :3] = list(BAD.values())
    bins = histogram_of(array, health_of(array))
    counts, edges = np.histogram(array[np.isfinite(array)], len(bins))
    assert [each.elements for each in bins] == counts.tolist()
    np.testing.assert_allclose([each.low for each in bins], edges[:-1])


@pytest.mark.parametrize(
    ("numbers", "bins"),
    [
        ([3, 5, 5, 4], [(3, 3, 1), (4, 4, 1), (5, 5, 2)]),
        ([True, False, True], [(0, 0, 1), (1, 1, 2)]),
        ([2.5, 2.5, np.nan], [(2.5, 2.5, 2)]),
        ([np.inf], []),
    ],
)
def test_a_histogram_of_few_values(numbers, bins):
    array = np.array(numbers)
    assert histogram_of(array, health_of(array)) == bins


@pytest.mark.parametrize("backward", [False, True])
def test_a_search_visits_every_match_and_goes_round(backward):
    array = np.ones((3, 4, 5))
    array[0, 0, 0], array[1, 2, 3], array[2, 3, 4] = BAD.values()
    matches = [(tuple(at), i + 1, 3) for i, at in enumerate(np.argwhere(array != 1).tolist())]
    start = None
    for expected in (matches[::-1] if backward else matches) * 2:
        assert find_next(array, KINDS["non_finite"], start, backward) == expected
        start = expected[0]
    assert find_next(array, KINDS["zero"]) is None


@pytest.mark.parametrize(
    "text", ["", "-1", "::-2, None, 3", "..., 1:", "1, ..., None, -2", "1,2,3"]
)
def test_a_placement_leads_back_to_the_tensor(text):
    array = np.arange(120).reshape(4, 5, 6)
    origin, strides = placement(array.shape, parse_slices(text))
    for position, element in np.ndenumerate(array[parse_slices(text)]):
        index = list(origin)
        for place, (axis, step) in zip(position, strides, strict=True):
            if axis is not None:
                index[axis] += place * step
        assert array[tuple(index)] == element


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.int4, np.float16, np.uint64])
def test_any_dtype_loads_in_plain_numpy(dtype):
    loaded = np.load(io.BytesIO(to_npy(np.array([[1, 2], [3, 4]], dtype).T)))
    assert loaded.dtype.kind in "fiu"
    assert loaded.tolist() == [[1, 3], [2, 4]]
