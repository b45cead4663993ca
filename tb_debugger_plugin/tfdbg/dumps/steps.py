"""Turns the events of a dump into a program's messages, findings among them."""

from collections import deque
from collections.abc import Iterator

from tb_debugger_plugin.diagnosis.nonfinite.explain import HISTORY_STEPS
from tb_debugger_plugin.diagnosis.nonfinite.harms import Harm
from tb_debugger_plugin.messages.events import StepEnd, StepStart, Value
from tb_debugger_plugin.messages.graph import Graph, Op, Output, StepKey
from tb_debugger_plugin.messages.stream import Message
from tb_debugger_plugin.tfdbg.dumps.source import Source
from tb_debugger_plugin.tfdbg.events import Metadata
from tb_debugger_plugin.tfdbg.graphs import join_partitions
from tb_debugger_plugin.tfdbg.partitions import Partition
from tb_debugger_plugin.tfdbg.summaries import with_summarized_outputs
from tb_debugger_plugin.tfdbg.watcher import Diagnosis, Watcher, finding_of

_MAX_GRAPHS = 100


class DumpSteps:
    """Takes events in the order that they were written. For one thread only."""

    def __init__(self) -> None:
        self.current: StepStart | None = None
        self.lacks_graph = False
        # By device, those that have been read and are in no graph yet.
        self.partitions: dict[str, Partition] = {}
        self._diagnosis = Diagnosis()
        self._graphs: dict[StepKey, Graph] = {}
        self._source = Source({}, {})
        self._run_index = -1
        self._history: deque[StepEnd] = deque(maxlen=HISTORY_STEPS)
        self._watcher: Watcher | None = None
        # The outputs seen in a step that has no graph, by op and device.
        self._strays: dict[tuple[str, str], set[Output]] = {}
        self._is_open = False

    def add_source(self, source: Source) -> Iterator[Message]:
        self._source = source
        yield from source.files.values()

    def begin(self, step: int, metadata: Metadata | None, time: float) -> Iterator[Message]:
        """It follows the last step, whatever its number. With no metadata, it is of that kind."""
        yield from self.end()
        last = self.current
        if metadata and metadata.run_index < self._run_index and not metadata.earlier_runs:
            self._diagnosis.start_afresh()
            self._history.clear()
        if metadata:
            self._run_index, key = metadata.run_index, metadata.key
        else:
            key = last.key if last and not self.partitions else StepKey()
        following = last.step + 1 if last else 0
        self.current = StepStart(max(step, following), key, time)
        self._watcher, self._is_open = None, True
        yield from self._join(key, None)
        yield self.current

    def see(self, value: Value) -> Iterator[Message]:
        assert self.current
        key, self._is_open = self.current.key, True
        # A worker writes its graph after the step's metadata.
        yield from self._join(key, self._graphs.get(key))
        yield value
        if key not in self._graphs:
            outputs = self._strays.setdefault((value.tensor.op, value.device), set())
            outputs.add(Output(value.tensor, value.dtype))
            return
        if self._watcher is None:
            graph, stacks = self._graphs[key], self._source.stacks
            self._watcher = self._diagnosis.watch(graph, stacks, self.current.step)
        yield from self._report(self._watcher.see(value))

    def end(self) -> Iterator[Message]:
        """More values of the step may still follow, in a dump that is being written."""
        start, watcher = self.current, self._watcher
        if start is None or not self._is_open:
            return
        self._is_open = False
        if self._strays:
            self.lacks_graph = True
            ops = (
                Op(name, "?", name.rpartition("/")[0], device=device, outputs=tuple(sorted(each)))
                for (name, device), each in self._strays.items()
            )
            yield Graph(start.key, tuple(ops))
            self._strays = {}
        if watcher:
            yield from self._report(watcher.take_put_off())
            self._diagnosis.end_step(watcher)
            is_known = self._history and self._history[-1].step == start.step
            if not is_known and (end := watcher.end(start.time)):
                self._history.append(end)
                yield end

    def _report(self, harm: Harm | None) -> Iterator[Message]:
        if harm and self.current and self._diagnosis.is_new(harm):
            yield finding_of(harm, self.current, list(self._history), self._source.files.get)

    def _join(self, key: StepKey, earlier: Graph | None) -> Iterator[Message]:
        if not self.partitions:
            return
        partitions, self.partitions = list(self.partitions.values()), {}
        graph = with_summarized_outputs(
            join_partitions(key, partitions, self._source.stacks, earlier)
        )
        # Every step's folder has the graph again.
        if key not in self._graphs or self._graphs[key].ops != graph.ops:
            if len(self._graphs) >= _MAX_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            self._graphs[key] = graph
            yield graph
