"""Writes an excerpt as code, in a framework's `Dialect`, and keeps it if it goes wrong too."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tb_debugger_plugin.diagnosis import scripts
from tb_debugger_plugin.diagnosis.nonfinite.kinds import kinds_of
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Origin
from tb_debugger_plugin.diagnosis.nonfinite.walk import Trail
from tb_debugger_plugin.diagnosis.repro.excerpts import Edge, Excerpt, Node, is_near
from tb_debugger_plugin.messages.context import Context
from tb_debugger_plugin.messages.graph import Frame
from tb_debugger_plugin.tensors.blocks import blocks
from tb_debugger_plugin.tensors.decode import Array, is_float

_MAX_INLINE = 8


class Spelling(NamedTuple):
    # With `{0}`, `{1}` for the operands.
    template: str
    # Whether a plain number may stand for an operand.
    takes_numbers: bool = False
    # The operands that are axes or shapes, and are written as lists.
    settings: Sequence[int] = ()
    # Whether it gives a sequence of tensors.
    gives_many: bool = False


class Dialect(ABC):
    imports: str
    # Templates, of the fields that they name: `key`, `dtype`, `shape`, `mask`, `number`, `tensor`.
    load: str
    full: str
    where: str
    # A call of the compiler, where that has kernels of its own. Of `arguments` and `call`.
    compiled = ""

    @abstractmethod
    def spell(self, node: Node) -> Spelling | None:
        """None for an op that a script cannot repeat."""

    @abstractmethod
    def gradients(self, call: str, sources: Sequence[str], gradient: str) -> str:
        """Statements that set `gradients`, one for each source."""

    @abstractmethod
    def opening(self, script: scripts.Script) -> str:
        """What must come before its body."""

    def dtype_of(self, array: Array) -> str:
        """What the framework makes of this array."""
        return array.dtype.name

    def run(self, script: scripts.Script, results: Sequence[str]) -> Sequence[Array | None] | None:
        """The values of these expressions after its body: none if it fails, None if unknown."""
        return None


class _CannotWrite(Exception):  # noqa: N818
    pass


def write_script(
    trail: Trail, excerpts: Sequence[Excerpt], dialect: Dialect, read_line: Callable[[Frame], str]
) -> Context:
    """Of the first excerpt that goes wrong. Empty if none does."""
    culprit, (_, slot, _, kind) = trail.culprit, trail.chain[0]
    forms = [(each, False) for each in excerpts] + [(excerpts[-1], True)] * bool(dialect.compiled)
    for excerpt, is_compiled in forms if culprit.origin is Origin.COMPUTED else ():
        script = scripts.Script(read_line)
        try:
            results = _Writer(script, dialect, excerpt).write(slot, is_compiled)
        except _CannotWrite:
            continue
        made = dialect.run(script, results) if script.fits else ()
        # A gradient has gone on from the culprit, which may have turned an infinity into NaN.
        wanted = ~0 if excerpt.gradient else kind
        pairs = zip(results, made or (), strict=False)
        bad = [name for name, each in pairs if each is not None and kinds_of(each) & wanted]
        if bad := results if made is None else bad:
            op = culprit.op.type
            op += f" (the gradient of {culprit.gradient_of})" * bool(excerpt.gradient)
            is_complex = culprit.outputs[slot].dtype.startswith("complex")
            result = f"np.asarray({bad[0]}){'' if is_complex else '.astype(float)'}"
            text = script.text(dialect.imports, dialect.opening(script), result, op, trail)
            return Context(script.values(culprit.step), script=text)
    return Context()


def escaped(code: str) -> str:
    """For a template, such that none of it is taken for an operand."""
    return code.replace("{", "{{").replace("}", "}}")


def operands(count: int) -> list[str]:
    return [f"{{{i}}}" for i in range(count)]


class _Writer:
    def __init__(self, script: scripts.Script, dialect: Dialect, excerpt: Excerpt) -> None:
        self._script, self._dialect, self._gradient = script, dialect, excerpt.gradient
        self._variables: dict[Edge, str] = {}
        self._last = excerpt.nodes[-1]
        self._spellings: dict[Node, Spelling] = {}
        needed = {self._last}
        for node in reversed(excerpt.nodes):
            is_known = node in needed and all(each.array is not None for each in node.inputs)
            spelling = dialect.spell(node) if is_known else None
            if spelling and (node is self._last or not spelling.gives_many):
                self._spellings[node] = spelling
                read = (x for i, x in enumerate(node.inputs) if i not in spelling.settings)
                needed.update(each.maker for each in read if each.maker and not each.is_literal)

    def write(self, slot: int, is_compiled: bool) -> list[str]:
        """Gives the expressions of which one goes wrong."""
        last = self._last
        if last not in self._spellings:
            raise _CannotWrite
        for node in list(self._spellings)[:0:-1]:
            name = self._assign(self._name_of(node), self._call(node), node)
            self._variables[node.outputs[0]] = name
        if self._gradient:
            return self._differentiate(self._gradient)
        call = self._call(last)
        if is_compiled:
            arguments = ", ".join(self._tensors_among(last.inputs))
            call = self._dialect.compiled.format(arguments=arguments, call=call)
        call += f"[{slot}]" * self._spellings[last].gives_many
        return [self._assign(last.site.function, call, last)]

    def _differentiate(self, gradient: Edge) -> list[str]:
        last = self._last
        call = self._call(last)
        floats = (x for x in last.inputs if is_float(_array(x).dtype.name) and not x.is_literal)
        sources = self._tensors_among(floats)
        if not sources or self._spellings[last].gives_many or kinds_of(_array(gradient)):
            raise _CannotWrite
        given = self._load("gradient", _array(gradient))
        self._script.add(self._dialect.gradients(call, sources, given), last.op.line)
        return [f"gradients[{i}]" for i in range(len(sources))]

    def _tensors_among(self, edges: Iterable[Edge]) -> list[str]:
        return list(dict.fromkeys(self._variables[x] for x in edges if x in self._variables))

    def _assign(self, wanted: str, call: str, node: Node) -> str:
        name = self._script.name(wanted)
        self._script.add(f"{name} = {call}", node.op.line)
        return name

    def _name_of(self, maker: Node) -> str:
        """What goes on to another line is what its own line assigns."""
        op = maker.op
        readers = (x.op for x in self._spellings if any(e.maker is maker for e in x.inputs))
        lines = (each.line if is_near(each, op) else None for each in readers)
        return self._script.assigned_by(op.line, lines) or maker.site.function

    def _call(self, node: Node) -> str:
        spelling, arguments = self._spellings[node], []
        # Python would work it out itself, if all were numbers.
        has_tensor = not all(each.is_literal for each in node.inputs)
        for i, edge in enumerate(node.inputs):
            array = _array(edge)
            is_setting = i in spelling.settings and array.dtype.kind in "iu"
            if is_setting and array.size <= _MAX_INLINE:
                arguments.append(repr(array.tolist()))
            elif edge.is_literal and (number := _only_number(array)):
                is_plain = spelling.takes_numbers and has_tensor and not array.ndim
                fields = {"shape": list(array.shape), "number": number, "dtype": array.dtype.name}
                plain = f"({number})" if number.startswith("-") and not i else number
                arguments.append(plain if is_plain else self._dialect.full.format(**fields))
            else:
                arguments.append(self._variable(edge))
        try:
            return spelling.template.format(*arguments)
        except IndexError:
            raise _CannotWrite from None

    def _variable(self, edge: Edge) -> str:
        if edge not in self._variables:
            name = edge.name or (self._name_of(edge.maker) if edge.maker else "x")
            self._variables[edge] = self._load(name, _array(edge))
        return self._variables[edge]

    def _load(self, name: str, array: Array) -> str:
        """The file holds finite numbers only. A mask puts the others back."""
        if array.nbytes > scripts.MAX_INPUT_BYTES:
            raise _CannotWrite
        dialect, dtype, masks = self._dialect, self._dialect.dtype_of(array), {}
        # NumPy's own format has no bfloat16.
        array = array if array.dtype.type.__module__ == "numpy" else array.astype(np.float32)
        for value in (-math.inf, math.inf, math.nan) if array.dtype.kind == "f" else ():
            if (where := np.isnan(array) if math.isnan(value) else array == value).any():
                mask = self._load(f"{name}_mask", np.asarray(where))
                masks[mask] = dialect.full.format(
                    shape=[], number=scripts.number(value), dtype=dtype
                )
                array = np.where(where, array.dtype.type(0), array)

        def load(key: str) -> str:
            tensor = dialect.load.format(key=key, dtype=dtype)
            for mask, number in masks.items():
                tensor = dialect.where.format(mask=mask, number=number, tensor=tensor)
            return tensor

        return self._script.add_input(name, array, load)


def _array(edge: Edge) -> Array:
    if edge.array is None or edge.array.dtype.kind in "OSU":
        raise _CannotWrite
    return edge.array


def _only_number(array: Array) -> str:
    """Empty unless all its elements are alike."""
    if not array.size:
        return ""
    first = array.flat[0]
    if any(each.tobytes() != first.tobytes() * each.size for each in blocks(array)):
        return ""
    # The shortest digits that give this number back in its own precision.
    is_real = array.dtype.kind == "f" and array.dtype.type.__module__ == "numpy"
    return scripts.number(float(str(first)) if is_real else first.item())
