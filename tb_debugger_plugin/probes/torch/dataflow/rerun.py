"""Runs noted ops again, on memory of its own, and with other contents in some tensors if asked.

None of the program's code runs, and nothing that the program holds is written.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from tb_debugger_plugin.probes.torch.dataflow.graph import Buffer, Node, Use, ancestors
from tb_debugger_plugin.probes.torch.memory import View
from tb_debugger_plugin.probes.torch.tape.randomness import RandomState

# A tensor, how many nodes come before its first reader, and what gives it new contents.
Change: TypeAlias = tuple[Use, int, Callable[[Tensor], Tensor]]
# In bytes. A copy begins where an element of any dtype could.
_WIDEST_ITEM = 16
_CHOICES = frozenset(("topk", "sort", "argsort", "argmax", "max", "multinomial"))


class CannotRerun(Exception):  # noqa: N818
    """An op cannot be repeated, what it read is gone, or it has raised, as for lack of memory."""


def rerun(wanted: Sequence[Use], changes: Sequence[Change] = ()) -> list[Tensor]:
    """Copies of these tensors, as they were. Call it `quietly`."""
    ready: dict[Node | None, list[int]] = {}
    for place, use in enumerate(wanted):
        ready.setdefault(use.writers[-1] if use.version else None, []).append(place)
    with _running(wanted, changes) as nodes:
        run = _Run(nodes, wanted, changes)
        copies = {at: run.tensor(wanted[at]).clone() for at in ready.get(None, ())}
        for node in nodes:
            run.run(node)
            copies |= {at: run.tensor(wanted[at]).clone() for at in ready.get(node, ())}
            run.release(node)
    return [copies[place] for place in range(len(wanted))]


def differences(wanted: Use, change: Change) -> tuple[Tensor, list[tuple[Node, float]]]:
    """How far a change moves each element of a tensor, and what share of each op's output it moves.

    It is a change to the first sample, or to one token. Batch norm passes it to no other sample.
    """
    shares = {}
    with _running([wanted], [change]) as nodes:
        runs = _Run(nodes, [wanted], []), _Run(nodes, [wanted], [change])
        for node in nodes:
            for run in runs:
                run.run(node)
            if node.operator.function in _CHOICES:
                _keep_choices(node, *runs)
            if (output := node.outputs[0]) and output.view.nbytes:
                old, new = (run.tensor(output) for run in runs)
                if node.operator.function == "batch_norm":
                    rows = len(old) // change[0].view.shape[0] or 1
                    new[rows:] = old[rows:]
                shares[node] = (old != new).count_nonzero() / old.numel()
            for run in runs:
                run.release(node)
        old, new = (run.tensor(wanted) for run in runs)
        difference = (new - old).abs_().nan_to_num_(0, 0, 0)
    return difference, [(node, float(share)) for node, share in shares.items()]


def _keep_choices(node: Node, old: "_Run", new: "_Run") -> None:
    """A router's must stay, since the ops after it have each expert's count as a plain number.

    Sorted values stay too. In a new order, they would no longer be those of their indices.
    """
    is_sort = node.operator.function == "sort"
    for use in node.outputs:
        if use and use.view.nbytes and (is_sort or use.view.dtype is torch.int64):
            new.tensor(use).copy_(old.tensor(use))


@contextlib.contextmanager
def _running(wanted: Sequence[Use], changes: Sequence[Change]) -> Iterator[list[Node]]:
    nodes = ancestors([*wanted, *(each[0] for each in changes)])
    states = [each.random for each in nodes if each.random]
    own = {generator for each in states for generator, _ in each.own}
    random = RandomState({device for each in states for device in each.devices}, own)
    try:
        yield nodes
    except (RuntimeError, IndexError, ValueError) as error:
        raise CannotRerun from error
    finally:
        random.restore()


class _Run:
    def __init__(
        self, nodes: Sequence[Node], wanted: Sequence[Use], changes: Sequence[Change]
    ) -> None:
        # With the byte of the real buffer at which each begins.
        self._memory: dict[Buffer, tuple[torch.UntypedStorage, int]] = {}
        self._due = sorted(changes, key=lambda each: each[1], reverse=True)
        self._last_read = {use.buffer: node for node in nodes for use in node.inputs}
        self._changed = [each[0] for each in changes]
        self._kept = {use.buffer for use in (*wanted, *(each[0] for each in changes))}

    def release(self, node: Node) -> None:
        """Free what no later node reads."""
        for buffer in {use.buffer for use in (*node.inputs, *node.outputs) if use} - self._kept:
            if self._last_read.get(buffer, node) is node:
                self._memory.pop(buffer, None)

    def run(self, node: Node) -> None:
        while self._due and self._due[-1][1] <= node.number:
            changed, _, change = self._due.pop()
            self._change(changed, change)
        operator = node.operator
        if not node.can_run_again:
            raise CannotRerun
        for use in node.outputs:
            if use and use.version and use.buffer.storage and use.buffer not in self._memory:
                # Running statistics do not go into the result. Any other has lost what it held.
                if operator.function != "batch_norm":
                    raise CannotRerun
                self._copy(use)
                self.tensor(use).nan_to_num_(0, 0, 0)
        args, kwargs = self._filled(list(node.args)), dict(node.kwargs)
        kwargs = {key: self._filled(each) for key, each in kwargs.items()}
        if node.random:
            node.random.restore()
        # Some kernels give what their backward pass needs only then. No tensor here has a graph.
        with torch.set_grad_enabled(node.sequence is not None and not node.is_backward):
            results = operator.results(args, kwargs, operator.call(*args, **kwargs))
        for use, result in zip(node.outputs, results, strict=True):
            if use and use.buffer.storage is None and use.version == 1 and result is not None:
                if result.numel() and View.of(result) != use.view:
                    raise CannotRerun
                self._memory[use.buffer] = result.untyped_storage(), 0

    def _filled(self, item: Any) -> Any:
        if isinstance(item, Use):
            return self.tensor(item)
        return list(map(self._filled, item)) if type(item) is list else item

    def tensor(self, use: Use) -> Tensor:
        view, buffer = use.view, use.buffer
        storage, start = self._memory.get(buffer, (None, 0))
        if storage is not None and buffer.storage:
            # Only a part was copied, as when the batch is a slice of all the data.
            is_inside = start <= view.span.start and view.span.stop <= start + storage.nbytes()
            storage = storage if is_inside else None
        if storage is None:
            is_overwritten = any(each.operator.function != "batch_norm" for each in buffer.writers)
            storage, start = buffer.storage() if buffer.storage and not is_overwritten else None, 0
        shifted = view._replace(offset=view.offset - start // view.dtype.itemsize)
        if storage is None or (tensor := shifted.on(storage)) is None:
            raise CannotRerun
        return tensor

    def _copy(self, use: Use) -> None:
        """With every part of its buffer that is to be changed, so that none is changed in place."""
        real = self.tensor(use).untyped_storage()
        spans = [x.view.span for x in (use, *self._changed) if x.buffer is use.buffer]
        start = min(each.start for each in spans) // _WIDEST_ITEM * _WIDEST_ITEM
        length = max(each.stop for each in spans) - start
        if (part := View(torch.uint8, start, (length,), (1,)).on(real)) is None:
            raise CannotRerun
        self._memory[use.buffer] = part.clone().untyped_storage(), start

    def _change(self, use: Use, change: Callable[[Tensor], Tensor]) -> None:
        changed = change(self.tensor(use)).clone()
        if use.buffer.storage and use.buffer not in self._memory:
            self._copy(use)
        self.tensor(use).copy_(changed)
