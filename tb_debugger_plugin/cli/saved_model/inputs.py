"""Reads the flags that give inputs, and fits them to the model. Nothing in them is evaluated."""

import argparse
import ast
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tb_debugger_plugin.cli.output import CommandError, say
from tb_debugger_plugin.cli.saved_model import files
from tb_debugger_plugin.cli.saved_model.signatures import Signature, listed, spell
from tb_debugger_plugin.tensors.decode import Array

_SEPARATORS = ";,\n"


def read_inputs(arguments: argparse.Namespace, signature: Signature) -> dict[str, Array]:
    """As they were saved or typed. Where flags give the same input, the later one here holds."""
    inputs: dict[str, Array] = {}
    for flag, texts, read, is_whole in (
        ("--inputs", arguments.inputs, files.load, files.exists),
        ("--input_exprs", arguments.input_exprs, _array, _is_literal),
        ("--input_examples", arguments.input_examples, _examples, _is_literal),
    ):
        pairs = [pair for text in texts for pair in _pairs(flag, text, is_whole)]
        for place, (key, text) in enumerate(pairs):
            _check_key(key, signature)
            if key in dict(pairs[:place]):
                raise CommandError(f"{flag} gives the input {key!r} twice", status=2)
            if key in inputs:
                say(f"the input {key!r} is given twice. That of {flag} is used.")
            try:
                inputs[key] = read(text)
            except CommandError as error:
                raise CommandError(f"input {key!r}: {error}", error.status) from None
    return inputs


def _pairs(flag: str, text: str, is_whole: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    """A separator may also be a part of a value, so each is the shortest that makes sense."""
    rest = text
    while rest := rest.strip(f"{_SEPARATORS} \t\r"):
        key, equals, rest = rest.partition("=")
        if not equals:
            raise CommandError(f"{flag} takes INPUT=VALUE;…, and {key!r} is not that", status=2)
        breaks = re.finditer(rf"[{_SEPARATORS}](?=[^{_SEPARATORS}=]+=)", rest)
        ends = [*(each.start() for each in breaks), len(rest)]
        values = {end: rest[:end].rstrip(f"{_SEPARATORS} \t\r").lstrip() for end in ends}
        end = next((end for end in ends if is_whole(values[end])), ends[0])
        yield key.strip(), values[end]
        rest = rest[end:]


def _check_key(key: str, signature: Signature) -> None:
    if key in signature.inputs:
        return
    if parts := [name for name in signature.inputs if name.rpartition(".")[0] == key]:
        raise CommandError(f"{key!r} is sparse or ragged. Give its parts: {listed(parts)}", 2)
    raise CommandError(
        f"there is no input {key!r}. Signature {signature.name!r} has: {listed(signature.inputs)}",
        status=2,
    )


def _is_literal(text: str) -> bool:
    try:
        _literal(text)
    except CommandError:
        return False
    return True


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        raise CommandError(
            f"{text!r} is not a Python literal, such as [[1, 2]], and nothing is evaluated. "
            "Save the array with numpy.save, and give it in --inputs",
            status=2,
        ) from None


def _array(text: str) -> Array:
    literal = _literal(text)
    try:
        array = np.array(literal)
    except ValueError:
        raise CommandError(f"the rows of {text} differ in length", status=2) from None
    # NumPy's own strings drop trailing zero bytes, and turn numbers beside them into text.
    return np.array(literal, object) if array.dtype.kind in "SU" else array


def _examples(text: str) -> Array:
    rows = _literal(text)
    if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
        raise CommandError('examples are a list of dicts, such as [{"age": [22]}]', status=2)
    examples = [tf.train.Example() for _ in rows]
    for example, row in zip(examples, rows, strict=True):
        for name, values in row.items():
            try:
                _fill(example.features.feature[name], values if type(values) is list else [values])
            except (TypeError, ValueError):
                raise CommandError(
                    f"the feature {name!r} must be a list of numbers or of strings, not {values!r}",
                    status=2,
                ) from None
    return np.array([example.SerializeToString() for example in examples], object)


def _fill(feature: Any, values: Sequence[Any]) -> None:
    if any(isinstance(each, str | bytes) for each in values):
        feature.bytes_list.value.extend(map(tf.compat.as_bytes, values))
    elif any(isinstance(each, float) for each in values):
        feature.float_list.value.extend(values)
    elif values:
        feature.int64_list.value.extend(
            int(each) if type(each) is bool else each for each in values
        )


def fit(key: str, array: Array, tensor: Any) -> Array:
    """Makes the array fit the input, as long as that does no more than round it.

    The graph's tensor decides, since a signature may leave out its dtype and shape.
    """
    wanted = tensor.dtype.base_dtype
    if not tensor.shape.is_compatible_with(array.shape):
        raise CommandError(
            f"the input {key!r} takes the shape {spell(tuple(tensor.shape.as_list()))}, "
            f"but was given {spell(array.shape)}"
        )
    lead = f"the input {key!r} takes {wanted.name}"
    if wanted == tf.string:
        if array.dtype.kind in "SU" or all(isinstance(each, str | bytes) for each in array.flat):
            return np.asarray(array, object)
        raise CommandError(f"{lead}, but was given {_contents(array)}")
    if not wanted.is_numpy_compatible:
        raise CommandError(f"{lead}, which no array can give")
    dtype = np.dtype(wanted.as_numpy_dtype)
    # A .npy file has no name for bfloat16 and its like, and keeps only their bytes.
    if array.dtype == np.dtype(f"V{dtype.itemsize}") and dtype.kind == "V":
        return np.asarray(array.view(dtype))
    if array.dtype.kind not in "biufc":
        raise CommandError(f"{lead}, but was given {_contents(array)}")
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        fitted = np.asarray(array, dtype)
        lost = _lost(array, fitted, wanted)
    if lost.any():
        place = [int(each) for each in np.unravel_index(lost.argmax(), lost.shape)]
        where = f" at {place}" if place else ""
        raise CommandError(f"{lead}, which cannot hold the {array[tuple(place)]}{where}")
    return fitted


def _lost(array: Array, fitted: Array, dtype: Any) -> Array:
    if dtype.is_quantized:
        fitted = fitted.view(fitted.dtype[0])
    if not (dtype.is_floating or dtype.is_complex):
        # Both ways round, since int64 and float64 each have numbers that the other lacks.
        return np.asarray((fitted != array) | (fitted.astype(array.dtype) != array))
    lost = np.isfinite(array) & ~np.isfinite(fitted)
    return np.asarray(lost if dtype.is_complex else lost | (array.imag != 0))


def _contents(array: Array) -> str:
    if array.dtype.kind != "O":
        return "text" if array.dtype.kind in "SU" else str(array.dtype)
    return " and ".join(sorted({type(each).__name__ for each in array.flat}))
