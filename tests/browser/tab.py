"""The Debugger tab, found by the roles and names that a user sees."""

import re

from playwright.sync_api import expect

from benchmarks.page.browser import FRAME

_OUR_FRAME = "data/plugin_entry.html?name=debugger"


class Tab:
    def __init__(self, page, is_alone=False):
        """Alone, it is opened without TensorBoard's own page, which takes seconds to load."""
        self.page, self._is_alone = page, is_alone
        self.url = None
        self.errors = []
        self.requests = []
        self.frame = page if is_alone else page.frame_locator(FRAME)
        self.status = self.frame.get_by_role("banner").get_by_role("status")
        self.source = self.frame.get_by_role("tabpanel", name="Source")
        self.marked_line = self.source.locator(".line[aria-current=true]")
        self.selected_op = self.frame.get_by_role("treeitem", selected=True)
        self.drawer = self.frame.get_by_role("tabpanel", name="Breakpoints and conditions")
        self.finding = self.frame.get_by_role("region", name="Finding")
        self.findings = self.frame.get_by_role("tabpanel", name="Findings")
        page.on("console", self._on_console)
        page.on("pageerror", self._on_exception)
        page.on("request", self._on_request)

    def open(self, board):
        self.url = board.url
        self.page.goto(self.url + (_OUR_FRAME if self._is_alone else "#debugger"))

    def button(self, name):
        return self.frame.get_by_role("button", name=name, exact=True)

    def field(self, name):
        return self.frame.get_by_label(name, exact=True)

    def tab(self, name):
        return self.frame.get_by_role("tab", name=name)

    def op(self, name):
        return self.frame.get_by_role("treeitem", name=name, exact=True)

    def tensor(self, name):
        return self.frame.get_by_role("region", name=name, exact=True)

    def expect_pause(self, *phrases):
        all_at_once = "".join(f"(?=.*{re.escape(each)})" for each in (*phrases, "Paused"))
        expect(self.status).to_contain_text(re.compile(all_at_once, re.DOTALL))

    def _on_console(self, message):
        url = message.location["url"]
        # The program may go on while the page is asking it for a tensor, and the route says so.
        if "status of 409" in message.text and "tensor=" in url:
            return
        if message.type == "error" and ("plugin/debugger/" in url or "name=debugger" in url):
            self.errors.append(f"{message.text} {url}")

    def _on_exception(self, error):
        if "plugin/debugger/" in (error.stack or ""):
            self.errors.append(error.stack)

    def _on_request(self, request):
        if "name=debugger" in request.frame.url:
            self.requests.append(request.url)
