"""A region of `torch.compile` runs as it was compiled, and counts as one op.

To see its ops, the graph that was captured runs again op by op, so none of the program's Python
runs twice. A fast step leaves that to the tape's replay. A traced step does it as soon as a
non-finite value comes out, forward or backward.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx

from tb_debugger_plugin.diagnosis.nonfinite.provenance import Origin
from tb_debugger_plugin.messages.graph import Frame, Op, Phase, Stack
from tb_debugger_plugin.probes.support import frames
from tb_debugger_plugin.probes.support.error_boundary import tolerating
from tb_debugger_plugin.probes.torch import dynamo, elements, internals
from tb_debugger_plugin.probes.torch.distributed.isolation import NeedsOthers
from tb_debugger_plugin.probes.torch.model.model_state import Scope
from tb_debugger_plugin.probes.torch.ops.op_names import OpNames, with_outputs
from tb_debugger_plugin.probes.torch.ops.provenance import OpRun
from tb_debugger_plugin.probes.torch.state import Mode
from tb_debugger_plugin.probes.torch.tape.randomness import Modes, RandomState
from tb_debugger_plugin.probes.torch.tracing.dispatch_mode import OpTracer
from tb_debugger_plugin.sizes import smallest_within

# Of the inputs that a traced step copies, because the region may write them. The smallest are.
_MAX_COPIED_BYTES = 16 << 20
_OPTIMIZERS = str(Path(torch.optim.__file__).parent)
_FRAME = re.compile(r'File "(.+)", line (\d+), in (.+)')
_PATH_NOISE = re.compile(r"^L\['\w+'\]|\._modules|\._orig_mod|['\]]")


class Region:
    """Stands in for one compiled graph, and runs on the thread that calls it."""

    def __init__(self, name: str, graph: fx.GraphModule, trace: OpTracer) -> None:
        self.name = name
        self._graph = graph
        self._tracer = trace
        self._inputs = sum(each.op == "placeholder" for each in graph.graph.nodes)
        # Whether it is of a stock optimizer's `step`, whose hooks do nothing in compiled code.
        traces = (each.meta.get("stack_trace") or "" for each in graph.graph.nodes)
        self.is_update = any(_OPTIMIZERS in each for each in traces)
        # The places of the inputs that it writes, once it has been traced.
        self._written: set[int] | None = None

    def __call__(self, *inputs: Any) -> list[Any]:
        """Op by op. Stand-ins for the graph's own tensors may follow its inputs."""
        own = dict(zip(self._own_tensors(), inputs[self._inputs :], strict=False))
        stepper = _Stepper(self._graph, self._tracer.parts.names, own)
        return list(elements.tensors_in(stepper.run(*inputs[: self._inputs])))

    def _own_tensors(self) -> dict[str, Tensor]:
        """The graph of an update has the weights and the optimizer's state as attributes."""
        names = (each.target for each in self._graph.graph.nodes if each.op == "get_attr")
        found = {name: attrgetter(name)(self._graph) for name in names} if self.is_update else {}
        return {name: each for name, each in found.items() if isinstance(each, Tensor)}

    def trace(self, compiled: Callable[..., Any], args: Sequence[Any]) -> Any:
        parts, given = self._tracer.parts, list(args)
        with parts.boundary:
            given += self._own_tensors().values()
        tensors = {i: each for i, each in enumerate(given) if isinstance(each, Tensor)}
        versions, earlier = {i: internals.version(each) for i, each in tensors.items()}, {}
        with parts.boundary:
            parts.exchange.settle(tensors.values())
            with tolerating(), internals.quietly():
                earlier = self._copies(tensors) if parts.alarm.is_armed else {}
        with parts.state.off_the_stack():
            outputs = compiled(*args)
        with parts.boundary:
            self._written = {i for i, x in tensors.items() if internals.version(x) != versions[i]}
            self._after(given, outputs, {i: earlier.get(i) for i in sorted(self._written)})
        return outputs

    def _copies(self, tensors: dict[int, Tensor]) -> dict[int, Tensor]:
        places = tensors.keys() if self._written is None else self._written & tensors.keys()
        dense = (i for i in places if elements.readable(tensors[i]) is tensors[i])
        fitting = smallest_within({i: tensors[i].nbytes for i in sorted(dense)}, _MAX_COPIED_BYTES)
        return {i: self._clone(tensors[i]) for i in fitting}

    def _clone(self, tensor: Tensor) -> Tensor:
        """It has the same provenance, so no chain shows that it was made."""
        parts = self._tracer.parts
        with internals.quietly():
            copy = tensor.clone()
            if parts.provenance.holds(tensor):
                site = OpRun(self._op(Phase.FORWARD, ()), parts.steps.number)
                parts.provenance.hand_over(site, "clone", tensor, copy)
        return copy

    def _after(self, args: Sequence[Any], outputs: Any, written: dict[int, Tensor | None]) -> None:
        """`written` has what each such input held before, if that was copied."""
        parts = self._tracer.parts
        returned = list(elements.tensors_in(outputs))
        results = returned + [args[i] for i in written]
        with internals.quietly():
            op = self._op(Phase.OPTIMIZER if self.is_update else Phase.FORWARD, results)
            if parts.inspector.is_active:
                parts.inspector.show(op, [], results)
            bad = _non_finite(results) if parts.alarm.is_armed else {}
            inputs = [_Input(each, i in written, written.get(i)) for i, each in enumerate(args)]
        modes = Modes.now().in_force
        if bad:
            again: list[Any] = []
            with self._looking_inside(modes, inputs, results):
                copies = [each.copy(self._clone) for each in inputs]
                pairs = zip(copies, inputs, strict=True)
                again = self(*copies) + [copy for copy, each in pairs if each.written]
            self._relay(op, [(t, again[i : i + 1]) for i, t in bad.items()])
        nodes: set[Any] = {
            each.grad_fn for each in returned if dynamo.is_compiled_node(each.grad_fn)
        }
        for node in nodes if parts.alarm.is_armed else ():
            places = {i: t.output_nr for i, t in enumerate(returned) if t.grad_fn is node}
            node.register_prehook(self._before_backward)
            node.register_hook(functools.partial(self._after_backward, op, inputs, modes, places))

    @dynamo.not_compiled
    def _before_backward(self, _: Any) -> None:
        self._tracer.parts.state.suspend()

    @dynamo.not_compiled
    def _after_backward(
        self,
        forward: Op,
        inputs: list["_Input"],
        modes: Callable[[], Any],
        places: dict[int, int],
        results: Sequence[Any],
        given: Sequence[Any],
    ) -> None:
        parts = self._tracer.parts
        parts.state.resume()
        try:
            with internals.quietly():
                is_traced = parts.alarm.is_armed and parts.state.mode is Mode.TRACING
                bad = _non_finite(results) if is_traced else {}
            if not bad:
                return
            again: Sequence[Any] = ()
            with self._looking_inside(modes, inputs, list(bad.values())):
                copies = [each.copy(self._clone) for each in inputs]
                outputs = self(*copies)
                pairs = [(outputs[i], given[n]) for i, n in places.items() if given[n] is not None]
                leaves = [each for each in copies if getattr(each, "requires_grad", False)]
                roots, seeds = zip(*pairs, strict=True)
                again = torch.autograd.grad(roots, leaves, seeds, allow_unused=True)
            name = f"backward/{forward.name}"
            op = Op(name, "compiled", "backward", Phase.BACKWARD, frames=forward.frames)
            self._relay(op, [(tensor, again) for tensor in bad.values()])
        except Exception as error:
            self._tracer.parts.boundary.fail(error)
        finally:
            # The node lives as long as the loss does, and must not keep activations that long.
            inputs.clear()

    def _op(self, phase: Phase, results: Sequence[Tensor]) -> Op:
        names = self._tracer.parts.names
        op = names.here(f"{names.scope.name}/{self.name}".lstrip("/"), "compiled", phase)
        return with_outputs(op, results)

    @contextlib.contextmanager
    def _looking_inside(
        self, modes: Callable[[], Any], inputs: list["_Input"], near: Sequence[Tensor]
    ) -> Iterator[None]:
        """If the graph fails, the region stays one op."""
        trace, names = self._tracer, self._tracer.parts.names
        trace.isolation.missed_input = False
        with internals.quietly():
            scope, random = names.scope, RandomState({each.device for each in near})
        try:
            with (
                trace.parts.inspector.active(False),
                tolerating(),
                contextlib.suppress(NeedsOthers),
                trace.isolation.cut_off(),
                internals.plain_saving(),
                modes(),
            ):
                yield
        finally:
            names.scope, names.forced = scope, None
            with internals.quietly():
                if any(each.is_lost for each in inputs) or random.digest_if_used():
                    trace.parts.provenance.inexact_steps = {trace.parts.steps.number}
                random.restore()

    def _relay(self, op: Op, pairs: list[tuple[Tensor, Sequence[Any]]]) -> None:
        """Give each real tensor the provenance of its likeliest match from the second run."""
        parts = self._tracer.parts
        with internals.quietly():
            for tensor, replayed in pairs:
                spoiled = list(_non_finite(replayed).values())
                match = min(spoiled, key=lambda each: each.shape != tensor.shape, default=None)
                site = OpRun(op, parts.steps.number)
                if match is not None:
                    parts.provenance.hand_over(site, "compiled_region", match, tensor)
                elif self._tracer.isolation.missed_input:
                    parts.provenance.arrive(site, tensor, Origin.RECEIVED)
                else:
                    parts.provenance.arrive(site, tensor, Origin.OPAQUE, self.name)
                parts.provenance.note_if_loss(tensor, site, parts.names.loss_lines)


class _Input:
    def __init__(self, item: Any, written: bool, earlier: Tensor | None) -> None:
        self.written, self.is_lost = written, written and earlier is None
        self._needs_gradient = isinstance(item, Tensor) and item.requires_grad
        item = item if earlier is None else earlier
        self._item = item.detach() if isinstance(item, Tensor) else item

    def copy(self, clone: Callable[[Tensor], Tensor]) -> Any:
        """It shares the input's memory, and so its provenance, unless the region writes it."""
        if not isinstance(self._item, Tensor):
            return self._item
        tensor = self._item.detach()
        if self.written:
            # If what it held is lost, its finite part is the nearest thing to run on.
            is_guess = self.is_lost and tensor.is_floating_point()
            return tensor.nan_to_num(0, 0, 0) if is_guess else clone(tensor)
        return tensor.requires_grad_(self._needs_gradient)


class _Stepper(fx.Interpreter):
    """Runs a graph with each node's own source line and scope in force."""

    def __init__(self, graph: fx.GraphModule, names: OpNames, own: dict[str, Any]) -> None:
        super().__init__(graph)
        self._names, self._own = names, own
        self._outer, self._caller = names.scope, tuple(names.stack())

    def fetch_attr(self, target: str) -> Any:
        return self._own[target] if target in self._own else super().fetch_attr(target)

    def run_node(self, n: fx.Node) -> Any:
        if stack := _read_stack(n.meta.get("stack_trace") or ""):
            # The graph may begin inside a library, as that of an update does.
            is_library = all(each.library for each in stack)
            self._names.forced = (*self._caller, *stack) if is_library else stack
        paths = [path for path, _ in (n.meta.get("nn_module_stack") or {}).values()]
        inner = _PATH_NOISE.sub("", paths[-1]).replace("[", ".") if paths else ""
        parts = [part for part in f"{self._outer.name}.{inner}".split(".") if part]
        self._names.scope = Scope(".".join(parts), "/".join(parts)) if inner else self._outer
        return super().run_node(n)


def _non_finite(items: Sequence[Any]) -> dict[int, Tensor]:
    tensors = ((i, elements.floats(item)) for i, item in enumerate(items))
    return {i: t for i, t in tensors if t is not None and elements.bad_kinds(t)}


def _read_stack(text: str) -> Stack:
    return tuple(
        Frame(path, int(line), function, not frames.is_users[path])
        for path, line, function in _FRAME.findall(text)
        if not frames.is_ours(path)
    )
