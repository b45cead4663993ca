"""A region of `torch.compile` runs as it was compiled, and counts as one op.

If a non-finite value comes out of it, forward or backward, its graph is run again op by op under
the trace. That is the graph that was already captured, so none of the program's Python runs twice.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from tb_debugger_plugin.diagnosis.nonfinite.provenance import Origin
from tb_debugger_plugin.messages.graph import Frame, Op, Phase, Stack
from tb_debugger_plugin.probes.support import frames
from tb_debugger_plugin.probes.support.error_boundary import tolerating
from tb_debugger_plugin.probes.support.pacing import TimeShare
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.distributed.isolation import NeedsOthers
from tb_debugger_plugin.probes.torch.model.model_state import Scope
from tb_debugger_plugin.probes.torch.ops.op_names import OpNames, with_outputs
from tb_debugger_plugin.probes.torch.ops.provenance import OpRun
from tb_debugger_plugin.probes.torch.replay.randomness import RandomState, autocast_state
from tb_debugger_plugin.probes.torch.state import Stage
from tb_debugger_plugin.probes.torch.tracing.dispatch_mode import OpTracer

_FRAME = re.compile(r'File "(.+)", line (\d+), in (.+)')
_PATH_NOISE = re.compile(r"^L\['\w+'\]|\._modules|\._orig_mod|['\]]")


class Region:
    """Stands in for one compiled graph, and runs on the thread that calls it."""

    def __init__(
        self, name: str, graph: fx.GraphModule, trace: OpTracer, is_traced: Callable[[], bool]
    ) -> None:
        self._name = name
        self._graph = graph
        self._tracer = trace
        self._is_traced = is_traced
        # A healthy region may give a mask at every step.
        self._looks = TimeShare(share=0.05, free=8)

    def wrap(self, compiled: Callable[..., Any]) -> Callable[..., Any]:
        parts = self._tracer.parts
        state = parts.state

        def run_region(*args: Any) -> Any:
            if not self._is_traced():
                return compiled(*args)
            tensors = [each for each in args if isinstance(each, Tensor)]
            versions = [internals.version(each) for each in tensors]
            builds_graph = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
            if state.stage is Stage.AWAITING_FORWARD and builds_graph:
                parts.begin_step()
            if state.is_profiled:
                return compiled(*args)
            if parts.exchange.awaited.entries:
                with internals.quietly():
                    parts.exchange.settle(tensors)
            state.suspend()
            try:
                outputs = compiled(*args)
            finally:
                state.resume()
            with parts.boundary:
                pairs = zip(tensors, versions, strict=True)
                self._after(args, outputs, [t for t, old in pairs if internals.version(t) != old])
            return outputs

        return run_region

    def _after(self, args: Sequence[Any], outputs: Any, written: list[Tensor]) -> None:
        parts = self._tracer.parts
        returned = list(elements.tensors_in(outputs))
        results = returned + written
        with internals.quietly():
            op = self._op(Phase.FORWARD, results)
            if parts.inspector.is_active:
                parts.inspector.show(op, [], results)
            bad = _non_finite(results) if parts.alarm.is_armed else {}
            inputs = [_Input(each, any(each is t for t in written)) for each in args]
        modes = functools.partial(_modes, torch.is_grad_enabled(), autocast_state())
        if bad:
            again: list[Any] = []
            with self._looking_inside(modes) as allowed:
                if allowed:
                    copies = [each.copy() for each in inputs]
                    again = self._run(copies) + [
                        c for c, i in zip(copies, inputs, strict=True) if i.written
                    ]
            self._relay(op, [(t, again[i : i + 1]) for i, t in bad.items()])
        nodes: set[Any] = {
            each.grad_fn for each in returned if internals.is_compiled_node(each.grad_fn)
        }
        for node in nodes if parts.alarm.is_armed else ():
            places = {i: t.output_nr for i, t in enumerate(returned) if t.grad_fn is node}
            node.register_prehook(self._before_backward)
            node.register_hook(functools.partial(self._after_backward, op, inputs, modes, places))

    def _before_backward(self, _: Any) -> None:
        self._tracer.parts.state.suspend()

    def _after_backward(
        self,
        forward: Op,
        inputs: list["_Input"],
        modes: Callable[[], Any],
        places: dict[int, int],
        results: Sequence[Any],
        given: Sequence[Any],
    ) -> None:
        self._tracer.parts.state.resume()
        try:
            with internals.quietly():
                bad = (
                    _non_finite(results)
                    if self._tracer.parts.alarm.is_armed and self._is_traced()
                    else {}
                )
            again: Sequence[Any] = ()
            with self._looking_inside(modes) if bad else contextlib.nullcontext() as allowed:
                if allowed:
                    copies = [each.copy() for each in inputs]
                    outputs = self._run(copies)
                    pairs = [
                        (outputs[i], given[n]) for i, n in places.items() if given[n] is not None
                    ]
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
        op = names.here(f"{names.scope.name}/{self._name}".lstrip("/"), "compiled", phase)
        return with_outputs(op, results)

    def _run(self, inputs: list[Any]) -> list[Any]:
        return list(
            elements.tensors_in(_Stepper(self._graph, self._tracer.parts.names).run(*inputs))
        )

    @contextlib.contextmanager
    def _looking_inside(self, modes: Callable[[], Any]) -> Iterator[bool]:
        """Gives whether there is time for it. If the graph fails, the region stays one op."""
        trace, names = self._tracer, self._tracer.parts.names
        trace.isolation.missed_input = False
        if not self._looks.take():
            yield False
            return
        scope, random, unwatched = names.scope, RandomState(), trace.parts.inspector.active(False)
        try:
            with (
                unwatched,
                tolerating(),
                contextlib.suppress(NeedsOthers),
                trace.isolation.cut_off(),
                modes(),
            ):
                yield True
        finally:
            names.scope, names.forced = scope, None
            random.restore()
            self._looks.done()

    def _relay(self, op: Op, pairs: list[tuple[Tensor, Sequence[Any]]]) -> None:
        """Give each real tensor the provenance of its likeliest match from the second run."""
        parts = self._tracer.parts
        with internals.quietly():
            for tensor, replayed in pairs:
                spoiled = list(_non_finite(replayed).values())
                match = min(spoiled, key=lambda each: each.shape != tensor.shape, default=None)
                site = OpRun(op, parts.steps.number)
                if match is None and self._tracer.isolation.missed_input:
                    parts.provenance.arrive(site, tensor, Origin.RECEIVED)
                else:
                    parts.provenance.relay(site, "compiled_region", match, tensor)


class _Input:
    def __init__(self, item: Any, written: bool) -> None:
        self.written = written
        self._needs_gradient = isinstance(item, Tensor) and item.requires_grad
        self._item = item.detach() if isinstance(item, Tensor) else item

    def copy(self) -> Any:
        """It shares the input's memory, and so its provenance, unless the region writes it."""
        if not isinstance(self._item, Tensor):
            return self._item
        tensor = self._item.detach()
        if self.written:
            # What it held is gone. Its finite part is the nearest thing to run on.
            return tensor.nan_to_num(0, 0, 0) if tensor.is_floating_point() else tensor.clone()
        return tensor.requires_grad_(self._needs_gradient)


class _Stepper(fx.Interpreter):
    """Runs a graph with each node's own source line and scope in force."""

    def __init__(self, graph: fx.GraphModule, names: OpNames) -> None:
        super().__init__(graph)
        self._names = names
        self._outer = names.scope

    def run_node(self, n: fx.Node) -> Any:
        self._names.forced = _read_stack(n.meta.get("stack_trace") or "") or self._names.forced
        paths = [path for path, _ in (n.meta.get("nn_module_stack") or {}).values()]
        inner = _PATH_NOISE.sub("", paths[-1]).replace("[", ".") if paths else ""
        parts = [part for part in f"{self._outer.name}.{inner}".split(".") if part]
        self._names.scope = Scope(".".join(parts), "/".join(parts))
        return super().run_node(n)


@contextlib.contextmanager
def _modes(with_gradients: bool, autocast: Callable[[], Any]) -> Iterator[None]:
    with torch.set_grad_enabled(with_gradients), autocast():
        yield


def _non_finite(items: Sequence[Any]) -> dict[int, Tensor]:
    tensors = ((i, elements.floats(item)) for i, item in enumerate(items))
    return {i: t for i, t in tensors if t is not None and elements.bad_kinds(t)}


def _read_stack(text: str) -> Stack:
    return tuple(
        Frame(path, int(line), function, not frames.is_users[path])
        for path, line, function in _FRAME.findall(text)
        if not frames.is_ours(path)
    )
