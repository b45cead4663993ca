"""What graphs, steps and recordings cost a real TensorBoard, by their size."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks import synthetic
from benchmarks.scaling.costs import Cost, measured
from tb_debugger_plugin.messages.graph import Graph, StepKey
from tb_debugger_plugin.probes.link.link import Link
from tests.support.processes import TensorBoard
from tests.support.toy import program_start
from tests.support.waiting import wait_for

# A link drops steps if far more than this wait to be sent.
_STRETCH = 10_000
_OPS_OF_A_STEP = 200


def graph(ops: int) -> dict[str, Cost]:
    made = Graph(synthetic.KEY, synthetic.ops(ops))
    with _linked() as (board, link), measured(board.popen.pid) as cost:
        link.send(made)
        program = _await(board, "graph")
        query = {"program": program["id"], "graph": program["graph"]}
        assert board.request("api/ops", query | {"limit": 500})["matched"] == ops
        assert board.request("api/ops", query | {"text": "relu"})["matched"] == ops // 4
        assert board.request("api/graph", query | {"reveal": made.ops[ops // 2].name})["edges"]
    return {"The server takes in, lists and draws a graph": cost}


def steps(count: int) -> dict[str, Cost]:
    with _linked() as (board, link), measured(board.popen.pid) as cost:
        for step in range(count):
            for message in synthetic.step(step):
                link.send(message)
            if (step + 1) % _STRETCH == 0:
                program = _await(board, "step", step)
                board.request(f"api/steps?program={program['id']}&points=80")
        assert not program["notices"], program["notices"]
    return {"The server follows a program": cost}


def changing_graphs(count: int) -> dict[str, Cost]:
    """As from a program that is compiled again for every step."""
    with _linked() as (board, link), measured(board.popen.pid) as cost:
        for step in range(count):
            key = StepKey(targets=f"train_{step}")
            link.send(Graph(key, synthetic.ops(_OPS_OF_A_STEP, lambda _, key=key: key.targets)))
            for message in synthetic.step(step, key):
                link.send(message)
            # A link keeps only so many graphs that wait to be sent.
            if (step + 1) % 50 == 0:
                program = _await(board, "step", step)
        assert len(program["graphs"]) == count
    return {"The server follows a program with a new graph at each step": cost}


@contextmanager
def _linked() -> Iterator[tuple[TensorBoard, Link]]:
    with (
        tempfile.TemporaryDirectory() as logdir,
        TensorBoard(logdir, "--debugger_port", 0) as board,
    ):
        link = Link(f"localhost:{board.debugger_port}", program_start(), False, lambda: None)
        try:
            assert link.wait_for_server(30)
            yield board, link
        finally:
            link.close()


def _await(board: TensorBoard, field: str, expected: object = None) -> dict:
    """The program's state, once this field has that value, or any."""

    def state() -> dict | None:
        # Seldom, as the page asks, since asking costs the server too.
        time.sleep(0.1)
        (program,) = board.request("api/state")["programs"]
        found = program[field]
        return program if found is not None and expected in (None, found) else None

    return wait_for(state, f"the program's {field}")
