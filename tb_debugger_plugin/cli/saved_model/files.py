"""Loads the array that `FILE` or `FILE[KEY]` names. Nothing is unpickled."""

import os
import re
import tokenize
import zipfile
import zlib
from typing import IO

import numpy as np

from tb_debugger_plugin.cli.output import CommandError, say
from tb_debugger_plugin.cli.saved_model.signatures import listed
from tb_debugger_plugin.tensors.decode import Array

_NPY, _ZIP, _PICKLE = b"\x93NUMPY", b"PK", b"\x80"
# The brackets within a key come in pairs, unlike those in `a.npz[x];y=b.npz[y]`.
_KEY = re.compile(r"\[((?:[^\[\]]|\[[^\[\]]*\])*)\]")
_DAMAGE = ValueError, EOFError, RuntimeError, SyntaxError
_ZIP_DAMAGE = zipfile.BadZipFile, zlib.error, tokenize.TokenError
_is_file = os.path.isfile


def exists(text: str) -> bool:
    return _is_file(_parse(text)[0])


def load(text: str) -> Array:
    path, key = _parse(text)
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            return _read(file, path, key)
    except OSError as error:
        raise CommandError(f"cannot open {path!r}: {error.strerror or error}") from None
    except MemoryError:
        raise CommandError(f"{path!r} is damaged, or too large for the memory") from None
    except (*_DAMAGE, *_ZIP_DAMAGE) as error:
        if "allow_pickle" in str(error):
            raise CommandError(
                f"{path!r} holds Python objects, and nothing is unpickled. "
                "Save numbers, or text as array.astype(str) or array.astype(bytes)"
            ) from None
        raise CommandError(f"{path!r} is damaged: {error}") from None


def _parse(text: str) -> tuple[str, str | None]:
    """Both a file's name and a key may hold brackets, so the disk decides."""
    keys = (_KEY.fullmatch(text, i) for i, each in enumerate(text) if i and each == "[")
    splits = [(_path(text[: key.start()]), key[1]) for key in keys if key]
    if not splits or _is_file(_path(text)):
        return _path(text), None
    path, key = next((each for each in splits if _is_file(each[0])), splits[-1])
    return path, _unquoted(key) or None


def _path(text: str) -> str:
    # No shell expands the ~ in `x=~/a.npy`.
    return os.path.expanduser(_unquoted(text))  # noqa: PTH111


def _unquoted(text: str) -> str:
    return re.sub(r"""^(['"])(.*)\1$""", r"\2", text.strip())


def _read(file: IO[bytes], path: str, key: str | None) -> Array:
    start = file.read(len(_NPY))
    file.seek(0)
    if not start.startswith((_NPY, _ZIP)):
        what = "is a pickle, and nothing is unpickled" if start[:1] == _PICKLE else ""
        raise CommandError(
            f"{path!r} {what or 'is not a .npy or .npz file'}. Save the array with numpy.save"
        )
    loaded = np.load(file, allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        if key is not None:
            say(f"{path!r} is a single array, so its key {key!r} is ignored.")
        return loaded
    if key is None and len(loaded.files) == 1:
        [key] = loaded.files
    if key not in loaded.files:
        lack = "needs a key, as in FILE[KEY]" if key is None else f"has no key {key!r}"
        raise CommandError(f"{path!r} {lack}. It has: {listed(loaded.files)}", status=2)
    if not isinstance(array := loaded[key], np.ndarray):
        raise CommandError(f"{key!r} in {path!r} is not an array")
    return array
