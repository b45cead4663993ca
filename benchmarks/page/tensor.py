"""A 4096×4096 tensor in the page: how soon it shows, and whether its one NaN can be seen."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from playwright.sync_api import FrameLocator, Locator, expect

from benchmarks.page.browser import FRAME, chromium
from benchmarks.page.canvas import patch_of
from benchmarks.results import Result
from tests.support.processes import TensorBoard, python
from tests.support.waiting import wait_for

PROGRAM = Path(__file__).with_name("tensor_program.py")
ROUNDS = 5
# A patch of about 8 by 8 pixels catches the eye.
PLAIN_PIXELS = 60

# From the click to the first frame after the heat map is drawn, by the browser's own clock.
_TIME_CLICK = """async (target) => {
  const frame = () => new Promise(requestAnimationFrame);
  const start = performance.now();
  target.click();
  do await frame();
  while (!document.querySelector("canvas[aria-label='Heat map'][aria-busy=false]"));
  await frame();
  return performance.now() - start;
}"""


def run() -> Iterator[Result]:
    expect.set_options(timeout=60_000)
    with (
        tempfile.TemporaryDirectory() as logdir,
        TensorBoard(logdir, "--debugger_port", "0") as board,
        chromium() as browser,
    ):
        options = "--logdir", logdir, "--debugger", board.debugger_port
        with python("-m", "tb_debugger_plugin", "run", *options, PROGRAM):
            page = browser.new_page(viewport={"width": 1920, "height": 1080})
            page.set_default_timeout(60_000)
            page.goto(board.url + "#debugger")
            frame = page.frame_locator(FRAME)
            frame.get_by_role("tab", name="State").click()
            yield from _showing(board, frame)
            yield from _zooming(frame)


def _showing(board: TensorBoard, frame: FrameLocator) -> Iterator[Result]:
    weight, bias = (frame.get_by_role("option", name=name) for name in ("weight", "bias"))
    canvas = frame.get_by_role("img", name="Heat map")
    fetched, stored = [], []
    for _ in range(ROUNDS):
        _pause_anew(board)
        for times in fetched, stored:
            bias.dispatch_event("click")
            expect(frame.get_by_role("region", name="Numbers")).to_be_visible()
            expect(weight).to_contain_text("NaN")
            times.append(weight.evaluate(_TIME_CLICK))
            assert patch_of(canvas, "nan")[0] >= PLAIN_PIXELS
        bias.dispatch_event("click")
        expect(canvas).to_have_count(0)
    weight.click()
    yield _timing("4096×4096 tensor shows, fetched from the program", fetched, 1000)
    yield _timing("4096×4096 tensor shows, held by the server", stored, 1000)


def _pause_anew(board: TensorBoard) -> None:
    """The server forgets what it fetched when a pause ends."""

    def pauses() -> list[int]:
        programs = board.request("api/state")["programs"]
        return [pause["id"] for program in programs for pause in program["pauses"]]

    before = wait_for(pauses, "a pause")
    board.request("api/control", {"action": "continue"})
    wait_for(lambda: pauses() not in ([], before), "the next pause")


def _zooming(frame: FrameLocator) -> Iterator[Result]:
    canvas = frame.get_by_role("img", name="Heat map")
    closer: Locator = frame.get_by_role("button", name="Zoom in")
    sizes, times = [patch_of(canvas, "nan")[0]], []
    while closer.get_attribute("aria-disabled") == "false":
        times.append(closer.evaluate(_TIME_CLICK))
        sizes.append(patch_of(canvas, "nan")[0])
    yield _timing("Zooming in on it, twofold", times, None)
    hidden = sum(size < PLAIN_PIXELS for size in sizes)
    detail = f"of {len(sizes)}; the NaN covers {min(sizes)} to {max(sizes)} pixels"
    yield Result("Zoom levels that hide its one NaN", hidden, 0, "", detail)


def _timing(name: str, times: list[float], limit: float | None) -> Result:
    detail = f"median of {len(times)}; {min(times):.0f}–{max(times):.0f} ms"
    return Result(name, median(times), limit, " ms", detail)
