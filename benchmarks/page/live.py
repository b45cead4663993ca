"""What an open page costs a running program, and how soon it shows a pause."""

import time
from collections.abc import Iterator
from statistics import median

from playwright.sync_api import Browser, Frame

from benchmarks.page.browser import FRAME, chromium
from benchmarks.program import Program, start
from benchmarks.pytorch.overhead import WORKER
from benchmarks.results import Result
from benchmarks.tfdbg.client import Client
from benchmarks.tfdbg.ours import Ours, serve
from benchmarks.timing import compare
from tests.support.waiting import wait_for

ROUNDS = 32
# The page asks about a running program every two seconds.
TURN_SECONDS = 2
PAUSES = 20
REST_SECONDS = 0.5
# Notes when the frame that first holds each status has been painted.
WATCH_STATUS = """() => {
  window.shown = {};
  const status = document.querySelector("header [role=status]");
  new MutationObserver(() => {
    const step = /^Paused.* step (\\d+)/.exec(status.textContent)?.[1];
    if (step) requestAnimationFrame(() => setTimeout(() => (window.shown[step] ??= Date.now())));
  }).observe(status, { subtree: true, childList: true, characterData: true });
}"""


def run() -> Iterator[Result]:
    with chromium() as browser:
        with (
            serve() as ours,
            start(WORKER, "MLP", "run", f"--debugger={ours.debugger_port}") as program,
        ):
            yield from measure("PyTorch", browser, ours, program)
        with serve() as ours, Client("mlp", ours.debugger_port) as client:
            ours.let_run(client)
            yield from measure("stock TensorFlow", browser, ours, client)


def measure(name: str, browser: Browser, ours: Ours, program: Program | Client) -> Iterator[Result]:
    program.run(50)  # to warm up
    steps = round(TURN_SECONDS / program.run(100))
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    page.goto(ours.url + "#debugger")
    frame = page.wait_for_selector(FRAME).content_frame()
    # With an op selected, every panel has something to keep up to date.
    frame.locator("[role=treeitem]:not([aria-expanded])").first.click()
    frame.get_by_role("region", name="output").first.wait_for()

    # Halting the page's script stands for closing it. Loading it anew would disturb the next turn.
    devtools = page.context.new_cdp_session(page)

    def halted() -> float:
        devtools.send("Debugger.enable")
        devtools.send("Debugger.pause")
        seconds = program.run(steps)
        devtools.send("Debugger.disable")
        return seconds

    found = compare(lambda: program.run(steps), halted, ROUNDS)
    yield Result(f"Step with the page open, {name}", found.ratio, 1.05, "×", found.detail)

    for rest, case, target in ((REST_SECONDS, "at rest", 250), (0, "back to back", None)):
        delays = pause_delays(frame, ours, program, rest)
        detail = f"the slowest of {PAUSES}; median {median(delays):.0f} ms"
        yield Result(f"A pause shows, {case}, {name}", max(delays), target, " ms", detail)
    page.close()


def pause_delays(frame: Frame, ours: Ours, program: Program | Client, rest: float) -> list[float]:
    """From just before the request that leads to a pause, until the page has painted that pause.

    The request comes from outside the page, which learns of the pause by its long poll. The time
    includes the step that the program runs first. With no `rest`, the panels are still loading the
    pause before.
    """
    frame.evaluate(WATCH_STATUS)
    delays = []
    ours.request("api/control", {"action": "pause"})
    program.begin(PAUSES + 50)
    step = wait_for(lambda: ours.program()["pauses"], "a pause")[0]["step"]
    for next_step in range(step + 1, step + 1 + PAUSES):
        time.sleep(rest)
        asked = time.time()
        ours.request("api/control", {"action": "next_step"})
        shown = frame.wait_for_function(f"window.shown[{next_step}]").json_value()
        delays.append(shown - 1000 * asked)
    ours.request("api/control", {"action": "continue"})
    program.end()
    return delays
