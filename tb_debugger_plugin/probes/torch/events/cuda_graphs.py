"""Follows a program whose steps are replays of a CUDA graph. Those dispatch no ops."""

import weakref
from collections.abc import Sequence
from typing import Any

from tb_debugger_plugin.diagnosis.nonfinite.provenance import Origin
from tb_debugger_plugin.messages.graph import Phase
from tb_debugger_plugin.phrases import first_few
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.dynamo import shielded
from tb_debugger_plugin.probes.torch.loop.training import Training
from tb_debugger_plugin.probes.torch.ops.provenance import OpRun

_NOTE = "The ops of a CUDA graph cannot be seen. To name the op, run the step without the graph."
_MAX_NAMES = 5


class CudaGraphs:
    """A graph is a step if a backward pass was captured in it."""

    def __init__(self, training: Training) -> None:
        self.boundary = training.boundary
        self._training = training
        self._capturing: Any = None
        # The losses that each replay writes anew.
        self._losses = weakref.WeakKeyDictionary[Any, list[Any]]()

    @shielded
    def begin_capture(self, graph: Any) -> None:
        """Nothing may be read from the device until it ends, and nothing is computed."""
        if self._training.is_on_its_thread():
            self._capturing = graph
            self._training.probe_state.suspend()

    @shielded
    def end_capture(self) -> None:
        if self._capturing is not None and self._training.is_on_its_thread():
            self._capturing = None
            self._training.probe_state.resume()

    def note_backward(self, roots: Sequence[Any]) -> None:
        if self._capturing is not None:
            with internals.quietly():
                self._losses[self._capturing] = [t.detach() for t in elements.tensors_in(roots)]

    @shielded
    def before_replay(self, graph: Any) -> bool:
        is_step = graph in self._losses and self._training.is_watching()
        if is_step:
            self._training.begin_step()
            self._training.note_backward(accumulates=True)
        return is_step

    @shielded
    def after_replay(self, graph: Any) -> None:
        training, losses = self._training, self._losses[graph]
        stats, search = training.stats, training.search
        training.note_backward_done()
        training.steps.note_update()
        with internals.quietly():
            training.state.search(losses)
            numbers = stats.measure(losses, training.tape.summarize())
        training.reader.read(numbers=numbers)
        if not (stats.has_bad_loss or stats.state_has_changed):
            return
        with internals.quietly():
            spoiled = list(search.spoiled(tracked_only=False))
            op = training.names.here("cuda_graph", "CUDAGraph.replay", Phase.FORWARD)
            bad = [*filter(elements.bad_kinds, elements.all_floats(losses))]
            for tensor in (*bad, *(each for _, each, _ in spoiled)):
                site = OpRun(op, training.steps.number)
                search.provenance.arrive(site, tensor, Origin.OPAQUE, "a CUDA graph")
            harm = next(filter(None, map(search.in_loss, losses)), None) or search.in_state()
        names = first_few([held.name for held, _, _ in spoiled], _MAX_NAMES)
        training.checks.report(harm, notes=[_NOTE, *[f"It spoiled {names}."] * bool(spoiled)])
