"""How fast the page is answered while 256 ranks train, and how the server's cost grows."""

import contextlib
import itertools
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median, quantiles

import psutil
from playwright.sync_api import Request

from benchmarks.page.browser import FRAME, chromium
from benchmarks.program import ROOT
from benchmarks.ranks.simulator import FAULTY_RANK, STEPS_A_SECOND
from benchmarks.results import Result
from tests.support.processes import Process, TensorBoard
from tests.support.waiting import wait_for

RANKS = 256
FEW_RANKS = 26
ASKING_SECONDS = 30
COST_SECONDS = 10
# For the ranks' first steps and findings to be over before a clock starts.
SETTLE_SECONDS = 2
# No divisor of a step's time, so that requests meet every part of it.
REST_SECONDS = 0.037
SCOPE = "blocks/0"
# Stands for the id of the rank that the page shows.
PROGRAM = "PROGRAM"


@dataclass(frozen=True)
class Running:
    board: TensorBoard
    # When step 0 began, and the server's resident memory before any rank had connected.
    begun: float
    idle_memory: int


@contextlib.contextmanager
def job(ranks: int, seconds: float, recorded: bool) -> Iterator[Running]:
    """A new server, and a job that trains on it. At the end, every step must have arrived."""
    steps = round((seconds + 2 * SETTLE_SECONDS) * STEPS_A_SECOND)
    with (
        tempfile.TemporaryDirectory() as logdir,
        TensorBoard(logdir, "--debugger_port", 0) as board,
    ):
        arguments = [board.debugger_port, ranks, steps, *[logdir] * recorded]
        idle_memory = psutil.Process(board.popen.pid).memory_info().rss
        command = sys.executable, "-m", "benchmarks.ranks.simulator", *arguments
        with Process(*command, cwd=ROOT) as simulator:
            begun = float(simulator.expect(r"began at (\S+) s", timeout=120)[1])
            time.sleep(SETTLE_SECONDS)
            yield Running(board, begun, idle_memory)
            simulator.finish()
        programs = board.request("api/state")["programs"]
        assert [each["status"] for each in programs] == ["finished"] * ranks
        for program in programs:
            ends = board.request(f"api/steps?program={program['id']}")["steps"]
            assert [end["step"] for end in ends] == list(range(steps)), "steps went missing"


def run() -> Iterator[Result]:
    yield from answers(page_requests())
    few, many = cost(FEW_RANKS), cost(RANKS)
    for what, unit, less, more in zip(
        ("CPU time", "memory"), ("% of a core", " MB"), few, many, strict=True
    ):
        detail = f"{more:.1f}{unit} against {less:.1f}{unit}"
        yield Result(
            f"Server's {what}, {RANKS} ranks over {FEW_RANKS}", more / less, 12, "×", detail
        )


def page_requests() -> list[tuple[str, str]]:
    """The routes and bodies that the real page asks for, as someone looks through a job."""
    asked: list[Request] = []
    with chromium() as browser, job(FAULTY_RANK + 1, 0, recorded=False) as running:
        page = browser.new_page(viewport={"width": 1440, "height": 810})
        page.on("request", lambda request: asked.append(request))  # noqa: PLW0108
        page.goto(running.board.url + "#debugger")
        frame = page.frame_locator(FRAME)
        frame.locator("td[aria-current=true]").first.wait_for()
        for tab, route in (("Graph", "graph"), ("State", "model_state"), ("Event log", "events")):
            with page.expect_request(f"**/api/{route}*"):
                frame.get_by_role("tab", name=tab).click()
        shown = running.board.request("api/state")["jobs"][0]["lead"]
        pairs = {
            (each.url.partition("plugin/debugger/")[2], each.post_data or "") for each in asked
        }
    # A long poll waits on purpose, and then gives the same answer as one that does not wait.
    return [("api/state", "")] + [
        (route.replace(shown, PROGRAM), body.replace(shown, PROGRAM))
        for route, body in sorted(pairs)
        if shown in route + body
    ]


def answers(requests: list[tuple[str, str]]) -> Iterator[Result]:
    times: dict[str, list[float]] = {}
    behind = []
    with job(RANKS, ASKING_SECONDS, recorded=True) as running:
        board = running.board
        lead = wait_for(lambda: _origin(board), "the finding")
        gates = [{"program": lead, "scope": SCOPE, "state": state} for state in ("watch", "off")]
        reads = [
            (route.replace(PROGRAM, lead), json.loads(body.replace(PROGRAM, lead) or "null"))
            for route, body in requests
        ]
        turns = itertools.cycle([each for body in gates for each in (*reads, ("api/gates", body))])
        end = running.begun + SETTLE_SECONDS + ASKING_SECONDS
        while (asked := time.time()) < end:
            route, body = next(turns)
            answer = board.request(route, body)
            times.setdefault(route.split("?")[0], []).append(1000 * (time.time() - asked))
            if route == "api/state":
                step = min(program["step"] or 0 for program in answer["programs"])
                behind.append(max(0, asked - running.begun - (step + 1) / STEPS_A_SECOND))
            time.sleep(REST_SECONDS)
    every = [each for route in times.values() for each in route]
    detail = f"{len(every)} requests to {len(times)} routes; median {median(every):.0f} ms"
    yield Result(f"The page's requests with {RANKS} ranks, p95", _p95(every), 200, " ms", detail)
    slowest = max(times, key=lambda route: _p95(times[route]))
    detail = f"{slowest}; median {median(times[slowest]):.0f} ms"
    yield Result("The slowest route, p95", _p95(times[slowest]), None, " ms", detail)
    detail = "every step of every rank arrived"
    yield Result("The last rank's step shows late by, at most", max(behind), 1, " s", detail)


def cost(ranks: int) -> tuple[float, float]:
    """The server's share of a core while the job trains, and the megabytes that the job adds."""
    with job(ranks, COST_SECONDS, recorded=False) as running:
        server = psutil.Process(running.board.popen.pid)
        share = server.cpu_percent(COST_SECONDS)
        return share, (server.memory_info().rss - running.idle_memory) / 2**20


def _origin(board: TensorBoard) -> str | None:
    faults = board.request("api/state")["jobs"][0]["faults"]
    return next((each["program"] for each in faults if each["rank"] == FAULTY_RANK), None)


def _p95(numbers: list[float]) -> float:
    return quantiles(numbers, n=20, method="inclusive")[-1]
