"""Takes the program back to where a tape began, and afterwards forward to the present."""

import contextlib
import io
import operator
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor, nn

from tb_debugger_plugin.probes.torch import containers, dynamo, elements, internals
from tb_debugger_plugin.probes.torch.model.model_state import ModelState
from tb_debugger_plugin.probes.torch.replay.stand_ins import StandIns
from tb_debugger_plugin.probes.torch.replay.surroundings import Surroundings
from tb_debugger_plugin.probes.torch.replay.undo import Undo
from tb_debugger_plugin.probes.torch.tape.entries import (
    CallEntry,
    Entry,
)
from tb_debugger_plugin.probes.torch.tape.modules.contents import Contents
from tb_debugger_plugin.probes.torch.tape.modules.state import ModuleState
from tb_debugger_plugin.probes.torch.tape.origins import publish
from tb_debugger_plugin.probes.torch.tape.randomness import (
    GeneratorState,
    HostRandomState,
    RandomState,
)
from tb_debugger_plugin.probes.torch.tape.references import Memory
from tb_debugger_plugin.probes.torch.tracing.dispatch_mode import Observer, OpTracer


class _Muted(io.TextIOBase):
    """For this thread. The program's other threads go on printing."""

    def __init__(self) -> None:
        self._real, self._thread = sys.stdout, threading.get_ident()

    def write(self, text: str) -> int:
        return len(text) if threading.get_ident() == self._thread else self._real.write(text)


class Rewind:
    def __init__(self, tracer: OpTracer, state: ModelState, entries: Sequence[Entry]) -> None:
        self.undo, self.stand_ins = Undo(), StandIns(tracer.parts.tape.tensors)
        # Leaves that an entry should have written again, and did not.
        self.stale: set[Memory] = set()
        self.real_state = {held.name: held.tensor for held in state.tensors()}
        self.real_gradients = [(each, each.grad) for each in state.parameters() if each.is_leaf]
        self._tracer, self._parts, self._state, self._entries = tracer, tracer.parts, state, entries
        # The second undoes what `set_state` has written.
        self._saved, self._set_back = Surroundings(), contextlib.ExitStack()

    @contextlib.contextmanager
    def rewound(self, observer: Observer) -> Iterator[Callable[[int], None]]:
        """What it gives goes to the start of a step."""
        parts, tracer = self._parts, self._tracer
        with contextlib.ExitStack() as stack:
            with internals.quietly():
                stack.callback(_quietly, self._set_aside().close)
            go_to = stack.enter_context(parts.steps.rewound())
            stack.enter_context(parts.names.set_aside())
            stack.enter_context(parts.recorder.replaying())
            stack.enter_context(parts.exchange.set_aside())
            stack.enter_context(parts.inspector.replaying())
            stack.enter_context(dynamo.uncompiled())
            stack.enter_context(internals.plain_saving())
            stack.enter_context(tracer.isolation.cut_off())
            # What the step prints, it has printed already.
            stack.enter_context(contextlib.redirect_stdout(_Muted()))
            stack.enter_context(parts.state.replaying())
            tracer.observer = observer
            stack.callback(setattr, tracer, "observer", None)
            yield go_to

    def set_generators(self, states: Sequence[GeneratorState]) -> None:
        """As a call found them. Call it `quietly`."""
        for each in states:
            if not self._saved.is_shared(each.generator):
                each.restore()

    def set_state(self, model: nn.Module, state: ModuleState) -> bool:
        """As a call found it. False if a part has to stay as it is. Call it `quietly`."""
        done = [self.undo.overwrite(tensor, content) for tensor, content in state.copies()]
        state.restore(model, self._stand_in)
        for contents in state.contents:
            done += [self._set_container(*each) for each in contents.copies]
            done += [self._set_variable(contents)] if contents.is_assigned else []
        return all(done)

    def is_stale(self, tensor: Tensor, state: ModuleState) -> bool:
        """Whether the replay found it as the real call had left it, and not as that had found it.

        That shows once the replayed call has written it, or its place, again.
        """
        if self.undo.was_written(tensor):
            return True
        key = internals.memory_key(tensor)
        saved = elements.all_floats([*state.tensors(), *(each for each, _ in state.copies())])
        replaced = elements.all_floats(self._saved.replaced_tensors())
        return key in set(map(internals.memory_key, replaced)) - set(
            map(internals.memory_key, saved)
        )

    def _set_container(self, trail: Sequence[Any], copy: containers.Copy) -> bool:
        container = trail[-1]
        if any(map(self._saved.is_shared, trail)):
            return not containers.differs(container, copy)
        self._set_back.callback(containers.put_back, container, containers.copy_of(container))
        if type(copy) is dict:
            copy = {key: self._stand_in(item) for key, item in copy.items()}
        elif type(copy) is list:
            copy = list(map(self._stand_in, copy))
        containers.put_back(container, copy)
        return True

    def _set_variable(self, contents: Contents) -> bool:
        variable = contents.variable
        # Any thread may assign a global or a closure's variable, with no sign that it does.
        if self._saved.has_other_threads and not variable.is_attribute:
            return variable.get() is contents.value
        self._set_back.callback(variable.set, variable.get())
        variable.set(self._stand_in(contents.value))
        return True

    def _stand_in(self, item: Any) -> Any:
        if type(item) is tuple:
            parts = tuple(map(self._stand_in, item))
            return item if all(map(operator.is_, parts, item)) else parts
        is_tensor = type(item) in (Tensor, nn.Parameter) and not internals.is_wrapped(item)
        return self.stand_ins.of_attribute(item) if is_tensor else self._saved.guarded(item)

    def _set_aside(self) -> contextlib.ExitStack:
        """What it gives puts everything back as it closes."""
        calls = [each for each in self._entries if isinstance(each, CallEntry)]
        modules = [module for _, module in self._state.modules()]
        with self._saved as saved:
            for each in (*modules, *(call.function() for call in calls)):
                saved.add(each)
            # A model may step a scheduler.
            for each in self._state.optimizers:
                saved.add(each.param_groups, depth=2)
            for call in calls:
                saved.add(call.arguments)
            for each in (each for call in calls for each in call.generators):
                saved.add(each.generator)
            for contents in (each for call in calls if call.state for each in call.state.contents):
                self._add_earlier(contents)
            saved.callback(self._set_back.close)
            states = [each.random for each in self._entries if each.random]
            own = {generator for each in states for generator, _ in each.own}
            saved.callback(RandomState({d for each in states for d in each.devices}, own).restore)
            saved.callback(HostRandomState().restore)
            for parameter, gradient in self.real_gradients:
                saved.callback(setattr, parameter, "grad", gradient)
                parameter.grad = None
            for each in self.real_state.values():
                # To assign `data` is no op, so `undo` does not hear of it.
                if elements.readable(each) is each:
                    saved.callback(setattr, each, "data", each.data)
            saved.callback(self.undo.restore)
            self._rewind_leaves(saved)
            self.stand_ins.lend_weights(modules)
            return saved.pop_all()

    def _add_earlier(self, contents: Contents) -> None:
        """The model may have dropped what it held then, such as a hook, and a replay uses that."""
        self._saved.add(contents.value)
        for trail, copy in contents.copies:
            for each in () if any(map(self._saved.is_shared, trail)) else containers.items_in(copy):
                self._saved.add(each)

    def _rewind_leaves(self, saved: contextlib.ExitStack) -> None:
        provenance = self._parts.provenance
        for entry in reversed(self._entries):
            for ref, content in entry.overwritten:
                if ref.memory.lost_at < entry.serial and (real := ref.real()) is not None:
                    self.undo.overwrite(real, content)

        def fall_back(memory: Memory) -> None:
            storage = memory.alive()
            is_known = storage is not None and provenance.writes.get_storage(storage)
            if memory in self.stale or not is_known:
                publish(provenance, memory, memory.writes)

        for memory in self._parts.tape.tensors.memories.values():
            if memory.is_leaf and memory.lost_at < 0 and memory.writes != memory.earlier:
                publish(provenance, memory, memory.earlier)
                saved.callback(fall_back, memory)


def _quietly(work: Callable[[], object]) -> None:
    with internals.quietly():
        work()
