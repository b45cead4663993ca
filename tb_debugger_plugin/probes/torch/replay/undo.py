"""Puts back all that a replay writes to memory that was there before it."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.memory import ByMemory, View
from tb_debugger_plugin.probes.torch.ops.operators import Operator


class Undo:
    """Call it inside dispatch, or `quietly`."""

    def __init__(self) -> None:
        self._own = ByMemory[bool]()
        self._saved: set[tuple[int, View]] = set()
        # The keys of the memories that were given back what they once held.
        self._rewound: set[int] = set()
        self._stack = contextlib.ExitStack()

    def before(self, operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        for item in operator.results(args, kwargs, None) if operator.written else ():
            self._protect(item)

    def after(self, operator: Operator, args: Sequence[Any], out: Any) -> None:
        if operator.silent or operator.written:
            return
        given = (elements.readable(each) for each in elements.tensors_in(args))
        read = {internals.memory_key(each) for each in given if each is not None}
        for tensor in map(elements.readable, elements.tensors_in(out)):
            if tensor is not None and internals.memory_key(tensor) not in read:
                self._own.set(tensor, True)

    def overwrite(self, tensor: Tensor, content: Tensor) -> bool:
        """False if it has another shape by now, or its elements share memory."""
        is_expanded = any(
            n > 1 and not x for n, x in zip(tensor.shape, tensor.stride(), strict=True)
        )
        if is_expanded or tensor.shape != content.shape:
            return is_expanded and tensor.equal(content)
        self._protect(tensor)
        _write(tensor, content)
        self._rewound.add(internals.memory_key(tensor))
        return True

    def was_written(self, tensor: Tensor) -> bool:
        """By an op of the replay, and with no earlier content to begin from."""
        key = internals.memory_key(tensor)
        return key not in self._rewound and any(key == each for each, _ in self._saved)

    def restore(self) -> None:
        self._stack.close()

    def _protect(self, item: Any) -> None:
        tensor = elements.readable(item)
        if tensor is None or self._own.get(tensor):
            return
        # A graph of the real program's may have saved it.
        self._stack.enter_context(internals.keeping_version(tensor))
        key = internals.memory_key(tensor), View.of(tensor)
        if key not in self._saved:
            self._saved.add(key)
            # On the host, since the device may be nearly full.
            self._stack.callback(_write, tensor.data, tensor.to("cpu", copy=True))


def _write(tensor: Tensor, content: Tensor) -> None:
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        tensor.data.copy_(content)
