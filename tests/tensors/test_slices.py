import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tb_debugger_plugin.tensors.slices import apply_slices, format_slices, parse_slices

ARRAY = np.arange(60).reshape(3, 4, 5)
SHAPES = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)
NUMBERS = st.integers(-6, 6) | st.integers(-(10**17), 10**17)
BOUNDS = st.none() | NUMBERS
AXES = NUMBERS | st.builds(slice, BOUNDS, BOUNDS, BOUNDS) | st.sampled_from([..., None])
TOKENS = st.sampled_from(["0", "2", "-1", "+1", "-", ":", ":", ",", ",", "...", "None", "[", "]"])


def spell(index):
    if isinstance(index, slice):
        return ":".join("" if n is None else str(n) for n in (index.start, index.stop, index.step))
    return "..." if index is ... else str(index)


@given(arrays.basic_indices(ARRAY.shape, allow_newaxis=True))
def test_a_slice_means_what_it_means_to_numpy(index):
    text = ", ".join(map(spell, index if isinstance(index, tuple) else [index]))
    for form in (text, f" [{text}] "):
        np.testing.assert_array_equal(
            apply_slices(ARRAY, parse_slices(form)), ARRAY[index], strict=True
        )


@settings(max_examples=300)
@given(SHAPES, st.lists(AXES, max_size=5).map(tuple))
def test_any_slice_of_any_shape_works_or_fails_as_in_numpy(shape, index):
    array, text = np.arange(np.prod(shape)).reshape(shape), ",".join(map(spell, index))
    try:
        expected = array[index]
    except (IndexError, ValueError):
        with pytest.raises((IndexError, ValueError)):
            apply_slices(array, parse_slices(text))
    else:
        assert parse_slices(format_slices(index)) == parse_slices(text) == index
        np.testing.assert_array_equal(apply_slices(array, index), expected, strict=True)


@settings(max_examples=500)
@given(st.lists(TOKENS, min_size=1, max_size=6).map(" ".join))
def test_whatever_is_accepted_means_the_same_in_python(text):
    try:
        slices = parse_slices(text)
    except ValueError:
        return
    meant = eval(f"np.index_exp[{text.strip('[ ]') or ()}]")  # noqa: S307
    assert slices == meant


@pytest.mark.parametrize(
    "text", ["[1:2", "1:2]", "[[0]]", "1:2:3:4", "::0", "1.5", "1+1", "0,,1", "len('a')", "9" * 30]
)
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match=r"bracket|colons|zero|not an integer"):
        parse_slices(text)
