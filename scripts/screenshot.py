"""Makes docs/finding.png from the demo. In the repository's root: python -m scripts.screenshot"""

import contextlib
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import expect

from benchmarks.page.browser import FRAME, chromium

TARGET = Path(__file__).resolve().parent.parent / "docs" / "finding.png"


@contextlib.contextmanager
def demo() -> Iterator[str]:
    """Runs the demo until the block ends, and gives the URL of its page."""
    command = [sys.executable, "-m", "tb_debugger_plugin", "demo", "torch"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            found = (re.search(r"Open (http\S+)", line) for line in process.stdout or ())
            if not (url := next(filter(None, found), None)):
                raise SystemExit("The demo did not start.")
            yield url[1]
        finally:
            process.terminate()


def photograph(url: str) -> bytes:
    expect.set_options(timeout=120_000)
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 810})
        page.goto(url)
        frame = page.frame_locator(FRAME)
        expect(frame.get_by_role("banner")).to_contain_text("Paused")
        expect(frame.get_by_role("img", name="Loss before the finding")).to_be_visible()
        expect(frame.get_by_role("img", name="Loss up to")).to_be_visible()
        expect(frame.get_by_role("treeitem", selected=True)).to_be_in_viewport()
        expect(frame.locator(".line[aria-current=true] .flag")).to_be_visible()
        for side in "output", "input":
            card = frame.get_by_role("region", name=re.compile(f"^{side} ")).first
            expect(card.locator("td[aria-current=true]")).to_be_visible()
        return page.screenshot()


def main() -> None:
    with demo() as url:
        TARGET.write_bytes(photograph(url))
    print(f"Wrote {TARGET}, {TARGET.stat().st_size // 1024} KB")


if __name__ == "__main__":
    main()
