"""Builds the dataflow of each traced pass and each replay, and tells its batch from the rest."""

import contextlib
import dataclasses
import inspect
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tb_debugger_plugin.messages.graph import Frame
from tb_debugger_plugin.probes.support import frames, variables
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.dataflow.graph import (
    Dataflow,
    Input,
    Node,
    Noted,
    Use,
    ancestors,
    unlink,
)
from tb_debugger_plugin.probes.torch.dataflow.loaders import Loaders
from tb_debugger_plugin.probes.torch.model.model_state import OPTIMIZER
from tb_debugger_plugin.probes.torch.model.passes import Passes
from tb_debugger_plugin.probes.torch.ops.op_names import OpNames
from tb_debugger_plugin.probes.torch.ops.operators import Operator

_MAX_INPUTS = 32
_MAX_NAMES = 1_024
_MAX_BEHIND = 64
_PICKS = ("index", "index_select")


class Recorder:
    """The batch is what a model is called with, and what meets its results outside it."""

    def __init__(self, steps: Passes, names: OpNames, loaders: Loaders) -> None:
        self.loaders = loaders
        self.flow = Dataflow(loaders.batches)
        # By shape, what has left this pass for NumPy.
        self._detached: dict[tuple[int, ...], Use] = {}
        # Until the next pass begins.
        self.last_replay: Dataflow | None = None
        # By thread, since `nn.DataParallel` runs ops in several at once.
        self._running: dict[int, Node] = {}
        # Whether the flow knows the buffers of the pass before, and the nodes left to unlink.
        self._has_earlier, self._unlearned = False, list[Node]()
        self._steps, self._names = steps, names
        self._is_replay = self._is_in_model = self._has_time_first = False
        # By where they are read, since the program's variables do not hold a replay's tensors.
        self._known_names: dict[Hashable, str] = {}
        # A trainer may know the names of this pass's batch. It is asked only for a new name.
        self.given: Callable[[], Mapping[str, Any]] = dict

    def new_pass(self) -> None:
        self._is_in_model = False
        is_new = self.flow.nodes or self.flow.batch or self.last_replay
        if is_new or self._has_earlier or self._unlearned:
            self._replace_flows()

    def _replace_flows(self) -> None:
        """The next pass may ask what drew its batch, so ops with no parameter behind them stay."""
        self.flow.forget_earlier()
        unlink(self._unlearned)
        old = [(weakref.ref(each), each.nodes) for each in (self.flow, self.last_replay) if each]
        self._has_earlier = bool(self.flow.nodes or self.flow.batch)
        self.flow, self.last_replay = Dataflow(self.loaders.batches, self.flow), None
        self._running, self._detached = {}, {}
        # The provenance of a tensor may still hold one.
        gone = (node for reference, nodes in old if reference() is None for node in nodes)
        self._unlearned = unlink(gone, only_learned=True)

    @contextlib.contextmanager
    def replaying(self) -> Iterator[None]:
        before, self.flow, self._is_replay = self.flow, Dataflow(self.loaders.batches), True
        try:
            yield
        finally:
            self.last_replay = self.flow
            self.flow, self._is_replay, self._is_in_model = before, False, False
            self._running = {}

    @property
    def latest(self) -> Noted | None:
        """The op that has just run on this thread."""
        node = self._running.get(threading.get_ident())
        return Noted(self.flow, node) if node else None

    def enter_model(self, model: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Of an outermost call. Call it `quietly`."""
        self._is_in_model = True
        layers = internals.module_tree(model)
        self._has_time_first = any(vars(each).get("batch_first") is False for each in layers)
        code = getattr(inspect.getattr_static(model, "forward"), "__code__", None)
        parameters = code.co_varnames[1 : code.co_argcount] if code else ()
        for position, item in enumerate(args):
            own = parameters[position] if position < len(parameters) else ""
            self._add_arguments(item, (id(type(model)), position), "", own)
        for key, item in kwargs.items():
            self._add_arguments(item, (id(type(model)), key), key * isinstance(item, Tensor))

    def name_of(self, tensor: Tensor) -> str | None:
        """As in the batch, if it is there. A model's own name for its argument says less."""
        use = self.flow.use(tensor) if self.flow.batch else None
        in_batch = (each.name for each in self.flow.batch if use and _covers(each.use, use))
        return next(in_batch, None) or name_of(tensor)

    def leave_model(self, output: Any) -> None:
        """Call it `quietly`."""
        self._is_in_model = False
        if not self.flow.outputs:
            uses = map(self.flow.known, elements.tensors_in(output))
            self.flow.outputs = [each for each in uses if each and each.view.shape]

    def note_detach(self, tensor: Tensor) -> None:
        if use := self.flow.known(tensor):
            place = self._place()
            line = place if place is None or isinstance(place, Frame) else frames.frame_at(place)
            # Autograd detaches what it saves, on the line that made or read it.
            is_saved = use.version and use.writers[-1].line == line and use.buffer.detached_at
            use.buffer.detached_at = use.buffer.detached_at if is_saved else line
            if (
                use.version
                and use.view.shape
                and use.buffer.is_learned
                and "numpy" in frames.read_line(line)
            ):
                self._detached[use.view.shape] = dataclasses.replace(use, has_gradient=False)

    def before_op(self, operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        flow, names = self.flow, self._names
        if flow.is_full:
            self._running.clear()
            return
        node = flow.begin(operator, args, kwargs, self._steps.number, self._place(), names.current)
        self._running[threading.get_ident()] = node
        if operator.arrives and (source := self._detached.get(tuple(args[0].shape))):
            # It is likely to be that tensor, back from NumPy.
            node.inputs.append(source)
            node.can_run_again = False
        is_forward = not (node.is_backward or self._steps.had_backward or names.scope is OPTIMIZER)
        if is_forward and not self._is_in_model and any(x.buffer.is_learned for x in node.inputs):
            for place, tensor in enumerate(elements.tensors_in(args)):
                self._add_operand(tensor, (node.line, operator, place))

    def after_op(self, results: Sequence[Any]) -> None:
        node = self._running.get(threading.get_ident())
        if node and not node.outputs:
            self.flow.end(node, results)

    def _place(self) -> frames.Mark | Frame | None:
        names = self._names
        fence, outer = names.caller
        if not names.forced and (mark := frames.mark(sys._getframe(2), fence or names.fence)):
            return mark
        return next((each for each in reversed(names.forced or outer) if not each.library), None)

    def _add_arguments(self, item: Any, site: Hashable, name: str, otherwise: str = "") -> None:
        for place, tensor in enumerate(elements.tensors_in(item)):
            if use := self.flow.use(tensor):
                own = name or self._name(tensor, use, (site, place)) or otherwise
                parameter = site if isinstance(item, list | tuple) else (site, place)
                self._add(own, use, len(self.flow.nodes), parameter)

    def _add_operand(self, tensor: Tensor, site: Hashable) -> None:
        """Labels may have been cast, masked or summed since the model was called."""
        use, batch = self.flow.use(tensor), self.flow.batch
        if use is None or use.buffer.is_learned:
            return
        sources = _sources(use, len(self.flow.nodes), batch[0]) if batch else {}
        for number, (each, position) in enumerate((sources or {use: len(self.flow.nodes)}).items()):
            self._add(
                self._name(tensor if each == use else None, each, (site, number)), each, position
            )

    def _add(self, name: str, use: Use, position: int, parameter: Hashable = None) -> None:
        batch, step = self.flow.batch, self._steps.number
        if use.buffer.is_learned or not use.view.shape or len(batch) >= _MAX_INPUTS:
            return
        behind = ancestors([use])
        read = [use, *(each for node in behind for each in node.inputs)]
        is_new = any(node.operator.draws or node.operator.arrives for node in behind)
        is_constant = not (is_new or any(each.buffer.storage for each in read))
        if is_constant or any(_covers(x.use, each) for x in batch for each in read):
            return
        is_taken = any((each.name, each.step) == (name, step) for each in batch)
        name = f"{name or 'input'}_{len(batch)}" if is_taken or not name else name
        is_argument = parameter is not None
        batch.append(Input(name, use, step, position, is_argument, self._has_time_first, parameter))

    def _name(self, tensor: Tensor | None, use: Use, site: Hashable) -> str:
        known = self._known_names
        is_due = site not in known or (self._is_replay and not known[site])
        if is_due and len(known) < _MAX_NAMES and not use.buffer.is_learned:
            name = self._given_name(use) or (tensor is not None and name_of(tensor))
            known[site] = name or _name_of_source(use) or ""
        return known.get(site, "")

    def _given_name(self, use: Use) -> str | None:
        storage = _source_of(use)
        for name, each in self.given().items() if storage is not None else ():
            if isinstance(each, np.ndarray):
                # A tensor that was made of it may share its memory.
                is_it = each.ctypes.data == storage.data_ptr() and each.shape == use.view.shape
            else:
                tensor = elements.readable(each) if isinstance(each, Tensor) else None
                is_it = tensor is not None and internals.memory_key(
                    tensor
                ) == internals.storage_key(storage)
            if is_it:
                return name
        return None


def _sources(use: Use, position: int, first: Input) -> dict[Use, int]:
    """The earliest tensors behind it with a sample in each row, and where each is first read."""
    sizes, found = set(first.use.view.shape[:2]), dict[Use, int]()
    pending, seen = [(use, position)], set[Use]()
    while pending and len(seen) < _MAX_BEHIND:
        use, position = pending.pop()
        seen.add(use)
        makers = [each for each in use.writers if each.number >= first.position]
        # What picks the rows from all of the data is no part of the batch.
        is_picked = any(each.operator.function in _PICKS for each in makers)
        behind = [(x, each.number) for each in makers for x in each.inputs if x not in seen]
        has_rows = bool(sizes.intersection(use.view.shape[:2]))
        if has_rows and (
            is_picked or not any(sizes.intersection(x.view.shape[:2]) for x, _ in behind)
        ):
            found[use] = min(position, found.get(use, position))
        else:
            pending += behind
    return found


def name_of(tensor: Tensor) -> str | None:
    """What the program calls it, or else what it is a view of."""
    by_itself = variables.name_of(lambda item: item is tensor)
    return by_itself or _name_of_memory(internals.memory_key(tensor))


def _source_of(use: Use) -> Any:
    """The storage behind the likes of `labels[rows].float()`."""
    while use.version and not use.buffer.storage and use.writers[0].inputs:
        use = use.writers[0].inputs[0]
    return use.buffer.storage() if use.buffer.storage else None


def _name_of_source(use: Use) -> str | None:
    storage = _source_of(use)
    return None if storage is None else _name_of_memory(internals.storage_key(storage))


def _name_of_memory(key: int) -> str | None:
    def shares_memory(item: Any) -> bool:
        if not issubclass(type(item), torch.Tensor) or (own := elements.readable(item)) is None:
            return False
        return internals.memory_key(own) == key

    with internals.plainly():
        return variables.name_of(shares_memory)


def _covers(one: Use, other: Use) -> bool:
    """`table[:, :5]` and `table[:, 5]` lie among each other, and are two parts of a batch."""
    return one.buffer is other.buffer and one.view.covers(other.view)
