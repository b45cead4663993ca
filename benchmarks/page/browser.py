"""Starts the Chromium that is installed, for the page's benchmarks, tests and screenshots."""

import contextlib
import os
import shutil
from collections.abc import Iterator

from playwright.sync_api import Browser, sync_playwright

# The headless shell has the same engine without the rest of a browser, and takes less time.
_NAMES = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
# TensorBoard shows the plugin in this frame.
FRAME = "iframe[src*='name=debugger']"


@contextlib.contextmanager
def chromium(*flags: str) -> Iterator[Browser]:
    found = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, _NAMES)), None)
    if not found:
        raise FileNotFoundError(f"Install one of {_NAMES}, or set CHROMIUM to the browser's path.")
    with sync_playwright() as playwright:
        # Users have scrollbars, and they take room from the lists and grids.
        browser = playwright.chromium.launch(
            executable_path=found, args=[*_FLAGS, *flags], ignore_default_args=["--hide-scrollbars"]
        )
        with contextlib.closing(browser):
            yield browser
