"""A request's arguments as typed values, or a 400 that names the argument and its fault."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from werkzeug import Request

from tb_debugger_plugin.control.conditions import MAX_PATTERN_LENGTH
from tb_debugger_plugin.web.http import HttpError, Json

MAX_BODY_BYTES = 16 << 20
_INTEGER = re.compile(r"-?[0-9]{1,18}")

T = TypeVar("T")


class Arguments:
    """From a query string, a form or a JSON object. One with no default is required."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def __contains__(self, name: str) -> bool:
        return self._values.get(name) not in (None, "")

    def text(self, name: str, default: str | None = None) -> str:
        value = self._get(name, default)
        if not isinstance(value, str) or not _is_unicode(value):
            raise _bad(name, f"{value!r} is not text")
        return value

    def words(self, name: str) -> set[str]:
        """A filter: the words that a row must all hold, in lower case."""
        text = self.text(name, "")
        if len(text) > MAX_PATTERN_LENGTH:
            raise _bad(name, f"a filter has at most {MAX_PATTERN_LENGTH} characters")
        return set(text.lower().split())

    def integer(
        self, name: str, default: int | None = None, low: int = 0, high: int = 1 << 62
    ) -> int:
        value = self._get(name, default)
        if isinstance(value, str) and _INTEGER.fullmatch(value):
            value = int(value)
        if type(value) is not int:
            raise _bad(name, f"{value!r} is not an integer")
        if not low <= value <= high:
            raise _bad(
                name, f"{value} is below {low}" if value < low else f"{value} is above {high}"
            )
        return value

    def number(self, name: str) -> float:
        value = self._get(name, None)
        if type(value) is float or (type(value) is int and value.bit_length() < 1000):
            return float(value)
        raise _bad(name, f"{value!r} is not a number")

    def flag(self, name: str) -> bool:
        value = self._get(name, False)
        if value not in (True, False, "true", "false"):
            raise _bad(name, f"{value!r} is neither true nor false")
        return value in (True, "true")

    def texts(self, name: str) -> list[str]:
        value = self._get(name, [])
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise _bad(name, "it is not a list of texts")
        if not all(map(_is_unicode, value)):
            raise _bad(name, "it holds text that is not Unicode")
        return value

    def nested(self, name: str) -> "Arguments":
        value = self._get(name, None)
        if not isinstance(value, dict):
            raise _bad(name, "it is not a JSON object")
        return Arguments(value)

    def choice(self, name: str, options: Mapping[str, T]) -> T:
        value = self.text(name)
        if value not in options:
            raise _bad(name, f"{value!r} is none of {', '.join(options)}")
        return options[value]

    def parsed(self, name: str, parse: Callable[[str], T], default: str | None = None) -> T:
        """The text, through a function that raises ValueError."""
        with blaming(name):
            return parse(self.text(name, default))

    def converted(self, name: str, convert: Callable[[Any], T]) -> T:
        """Any JSON, through a function that raises ValueError."""
        with blaming(name):
            return convert(self._get(name, None))

    def _get(self, name: str, default: Any) -> Any:
        if name in self:
            return self._values[name]
        if default is None:
            raise _bad(name, "this argument is missing")
        return default


def body_of(request: Request) -> Json:
    if request.method != "POST":
        raise HttpError(405, f"this route takes POST, not {request.method}")
    data = request.stream.read(MAX_BODY_BYTES + 1)
    if len(data) > MAX_BODY_BYTES:
        raise HttpError(413, f"the body is over the limit of {MAX_BODY_BYTES >> 20} MB")
    try:
        body = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise HttpError(400, f"the body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise HttpError(400, "the body is not a JSON object")
    return body


@contextmanager
def blaming(name: str, also: type[Exception] = ValueError) -> Iterator[None]:
    """Turns a ValueError, and the error `also`, into a 400 that names this argument."""
    try:
        yield
    except (ValueError, also) as error:
        raise _bad(name, str(error)) from None


def _is_unicode(text: str) -> bool:
    # JSON can spell half of a surrogate pair, which cannot be sent on to a program.
    return text.isascii() or not re.search("[\ud800-\udfff]", text)


def _bad(name: str, fault: str) -> HttpError:
    return HttpError(400, f"{name}: {fault}")
