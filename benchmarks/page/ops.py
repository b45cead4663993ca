"""How soon the list and the graph of 50,000 ops show, and how soon the list follows a keystroke.

Each time is taken in the page, and ends after the frame that paints the result. Every round has a
new server that has read the recording and been asked nothing about its ops.
"""

import math
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from playwright.sync_api import Browser

from benchmarks import synthetic
from benchmarks.page.browser import FRAME, chromium
from benchmarks.results import Result
from tb_debugger_plugin.messages.events import ProgramStart, StepStart
from tb_debugger_plugin.messages.findings import NON_FINITE, Finding, LeadUp, Sighting, Trend
from tb_debugger_plugin.messages.graph import Graph, StepKey
from tb_debugger_plugin.recording.writer import Writer
from tests.support.processes import TensorBoard
from tests.support.waiting import wait_for

OPS = 50_000
ROUNDS = 3
SCOPES: dict[str, Callable[[int], str]] = {"nested": synthetic.nested, "flat": lambda _: ""}
# Each of these changes the number of rows.
KEYS = (*"1234", *["Backspace"] * 4)
LIMITS = {"list opens": 1000, "list filters": 100, "graph opens": 2000}

_STOPWATCH = """
window.painted = (test) => new Promise((resolve) => {
  const observer = new MutationObserver(() => {
    if (!test()) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
  });
  observer.observe(document, { subtree: true, childList: true, attributes: true });
});
window.time = (type, test) => {
  let start;
  addEventListener(type, (event) => { start = event.timeStamp; }, { once: true, capture: true });
  window.elapsed = painted(test).then((end) => end - start);
};
if (location.search.includes("name=debugger")) {
  window.elapsed = painted(() => document.querySelector(".ops-row[aria-selected=true]"));
}
"""
_TIME_FILTER = """() => {
  const length = () => document.querySelector(".ops-tree .rows").style.height;
  const before = length();
  time("keydown", () => length() !== before && document.querySelector(".ops-row"));
}"""
_TIME_GRAPH = """() => time("click", () => document.querySelector(".graph-node"))"""


def run() -> Iterator[Result]:
    with chromium() as browser:
        for shape, scope_of in SCOPES.items():
            samples = defaultdict(list)
            with tempfile.TemporaryDirectory() as logdir:
                record(Path(logdir), scope_of)
                for _ in range(ROUNDS):
                    for name, milliseconds in _round(browser, logdir):
                        samples[name].append(milliseconds)
            for name, times in samples.items():
                detail = f"median of {len(times)}; {min(times):.0f}–{max(times):.0f} ms"
                title = f"{OPS:,} ops, {shape}: {name}"
                yield Result(title, median(times), LIMITS[name], " ms", detail)


def record(logdir: Path, scope_of: Callable[[int], str]) -> None:
    """With a finding in the middle of the graph."""
    ops = synthetic.ops(OPS, scope_of)
    chain = tuple(Sighting(op, 0, 0, (), math.nan) for op in ops[OPS // 2 : OPS // 2 + 8])
    key, lead_up = StepKey(targets="train"), LeadUp(Trend.EARLY, "", ())
    writer = Writer(logdir, ProgramStart("large", "large.py", "torch", 1e15, 0), 1 << 28)
    writer.send(Graph(key, ops))
    writer.send(StepStart(0, key, 1e15))
    writer.send(Finding(NON_FINITE, 0, "0.0 / 0.0 = NaN", "The loss is NaN.", chain, lead_up))
    writer.close()


def _round(browser: Browser, logdir: str) -> Iterator[tuple[str, float]]:
    size = {"width": 1920, "height": 1080}
    with TensorBoard(logdir) as board, browser.new_context(viewport=size) as context:
        wait_for(
            lambda: any(each["findings"] for each in board.request("api/state")["programs"]),
            "the recording",
        )
        context.add_init_script(_STOPWATCH)
        page = context.new_page()
        page.goto(board.url + "#debugger")
        frame = page.frame_locator(FRAME)
        field = frame.get_by_label("Filter ops")
        # From the first request for the tab's own page, to the culprit's row.
        yield "list opens", field.evaluate("() => elapsed")
        field.focus()
        for key in KEYS:
            field.evaluate(_TIME_FILTER)
            page.keyboard.press(key)
            yield "list filters", field.evaluate("() => elapsed")
        field.evaluate(_TIME_GRAPH)
        frame.get_by_role("tab", name="Graph").click()
        yield "graph opens", field.evaluate("() => elapsed")
