"""The list of ops and the graph, on a stock TensorFlow program and on a PyTorch program."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.processes import PROGRAMS, python

FOLDER = PROGRAMS / "browser"
HTML = "<img src=x>"


class Graph:
    def __init__(self, tab):
        self.tab = tab
        tab.frame.get_by_role("tab", name="Graph").click()
        self.panel = tab.frame.get_by_role("tabpanel", name="Graph")
        self.canvas = self.panel.get_by_role("application")

    def node(self, name):
        return self.tab.button(f"Node {name}")

    def scope(self, name):
        return self.tab.button(f"Scope node {name}")

    def item(self, name):
        return self.panel.get_by_role("menu").get_by_text(name)

    def expect_on(self, name, text):
        """The node is selected and in view, and says this."""
        expect(self.node(name)).to_have_attribute("aria-pressed", "true")
        expect(self.node(name)).to_be_in_viewport(ratio=0.99)
        expect(self.node(name).locator("..")).to_contain_text(text)


def expect_rows(tab, *labels):
    expect(tab.frame.locator(".ops-name")).to_have_text([re.compile(f"^{x}") for x in labels])


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def check_filters(tab):
    tab.field("Filter ops").fill("net/")
    expect_rows(tab, "net", "inner", "Relu", "Square")
    tab.op("net/inner/Square").click()
    tab.page.keyboard.press("ArrowLeft")
    tab.page.keyboard.press("ArrowLeft")
    expect_rows(tab, "net", "inner")
    tab.page.keyboard.press("ArrowRight")
    expect_rows(tab, "net", "inner", "Relu", "Square")
    tab.field("Filter ops").fill("log")
    expect_rows(tab, "result Log")
    tab.field("Device").select_option(label="CPU:0")
    expect(tab.frame.get_by_role("tree")).to_contain_text("No op matches")
    tab.field("Device").select_option(label="CPU:1")
    expect_rows(tab, "result Log")
    tab.field("Phase").select_option("backward")
    tab.button("Clear the filters").click()
    expect(tab.op("Scope long")).to_contain_text(re.compile(r"30\d ops"))


def check_camera(tab, graph, node):
    mouse, keys = tab.page.mouse, tab.page.keyboard
    x, y = middle(node)
    width = node.bounding_box()["width"]
    mouse.move(x, y)
    mouse.down()
    mouse.move(x + 30, y + 20, steps=2)
    mouse.up()
    assert middle(node) == pytest.approx((x + 30, y + 20), abs=1)
    keys.press("Shift+ArrowDown")
    assert middle(node) == pytest.approx((x + 30, y - 60), abs=1)
    keys.press("Shift+ArrowUp")
    mouse.wheel(0, 300)
    expect(graph.canvas.locator("> div")).not_to_have_attribute("style", re.compile(r"scale\(1\)"))
    assert middle(node) == pytest.approx((x + 30, y + 20), abs=2)
    smaller = node.bounding_box()["width"]
    keys.press("+")
    assert smaller < node.bounding_box()["width"] < width


def test_a_stock_program(tab, board):
    with python(FOLDER / "scoped_session.py", board.debugger_port):
        tab.open(board)
        tab.expect_pause("step 0")
        check_filters(tab)

        graph = Graph(tab)
        graph.expect_on("net/inner/Square", "Square")
        check_camera(tab, graph, graph.node("net/inner/Relu"))
        # A drag that starts on a node does not select it.
        expect(tab.selected_op).to_have_accessible_name("net/inner/Square")
        tab.button("Fit the graph").click()
        expect(graph.node("result")).to_be_in_viewport()
        graph.node("net/inner/Relu").click()
        expect(tab.selected_op).to_have_accessible_name("net/inner/Relu")
        graph.scope("net").click()
        expect(graph.node("net/inner/Relu")).to_have_count(0)
        expect(graph.scope("net")).to_contain_text("2 ops")
        tab.page.keyboard.press("Enter")
        expect(graph.node("net/inner/Relu")).to_be_visible()

        tab.button("Break at net").click()
        expect(graph.panel.get_by_role("img", name="Breakpoint", exact=True)).to_have_count(4)
        tab.button("Continue").click()
        tab.expect_pause("breakpoint", "Relu")
        graph.expect_on("net/inner/Relu", "paused")
        expect(tab.selected_op).to_contain_text("[2, 3]")
        expect(tab.selected_op.get_by_role("img")).to_have_accessible_name("1 zero, 5 positive")
        tab.button("Break at net").click()
        expect(graph.panel.get_by_role("img", name="Breakpoint")).to_have_count(0)

        tab.button("Fit the graph").click()
        graph.node("result").click(button="right")
        graph.item("Continue to here").click()
        tab.expect_pause("result")
        graph.expect_on("result", "NaN")
        expect(tab.selected_op).to_have_accessible_name("result")
        expect(tab.selected_op).to_be_in_viewport()
        tab.button("Non-finite").click()
        expect_rows(tab, "result")

        graph.scope("long").click()
        expect(graph.panel).to_contain_text(re.compile(r"100 of 30\d nodes"))
        expect(graph.node("long/Sin")).to_be_in_viewport()
        expect(graph.node("long/Sin_120")).to_have_count(0)
        tab.button("Fit the graph").click()
        graph.panel.get_by_role("button", name="Show the neighbours of").click()
        expect(graph.node("long/Sin_120")).to_be_attached()
        tab.button("Close all scopes").click()
        expect(graph.scope("long")).to_be_in_viewport()
        tab.page.close()


def test_a_pytorch_program(tab, board, tmp_path):
    log, keys = f"{HTML}/log_0", tab.page.keyboard
    run = "run", "--logdir", tmp_path, "--debugger", board.debugger_port, "--wait"
    with python("-m", "tb_debugger_plugin", *run, FOLDER / "scoped_module.py") as program:
        tab.open(board)
        tab.expect_pause("step 0")
        graph = Graph(tab)
        expect(graph.panel).to_contain_text("No op has run yet")
        tab.frame.get_by_role("tabpanel", name="Ops").get_by_text("Run one step").click()
        tab.expect_pause("step 1")
        tab.field("Phase").select_option("state")
        expect_rows(tab, "body", "0", "bias parameter", "weight parameter")
        tab.field("Phase").select_option("")

        tab.op("body.1/tanh_0").click()
        graph.expect_on("body.1/tanh_0", "aten.tanh")
        tab.button("Menu of body.1/tanh_0").click()
        graph.item("Watch").click()
        expect(tab.button("Watch body.1/tanh_0")).to_have_attribute("aria-pressed", "true")
        keys.press("ArrowDown")
        keys.press("Enter")
        expect(graph.scope(HTML)).to_have_attribute("aria-expanded", "true")
        keys.press("ArrowDown")
        graph.expect_on(f"{HTML}/sigmoid_0", "sigmoid_0")
        keys.press("m")
        expect(graph.item("Break")).to_be_focused()
        keys.press("Enter")
        expect(tab.button(f"Break at {HTML}/sigmoid_0")).to_have_attribute("aria-pressed", "true")
        tab.button("Continue").click()
        tab.expect_pause("breakpoint")
        graph.expect_on(f"{HTML}/sigmoid_0", "paused")
        graph.canvas.press("b")
        expect(tab.button(f"Break at {HTML}/sigmoid_0")).to_have_attribute("aria-pressed", "false")

        tab.button("Continue").click()
        tab.expect_pause("finding", "step 3")
        graph = Graph(tab)
        graph.expect_on(log, re.compile("-inf.*culprit"))
        expect(tab.op(log)).to_contain_text("culprit")
        expect(tab.op("mean_0")).to_have_accessible_description("On the finding's chain")
        expect(graph.canvas.locator("[data-edge=chain]")).to_have_count(2)
        expect(graph.scope(HTML)).to_have_text(HTML)
        expect(tab.op(f"Scope {HTML}")).to_contain_text(HTML)
        expect(tab.frame.locator("img")).to_have_count(0)

        tab.button("Continue").click()
        program.finish()
        expect(tab.status).to_contain_text("Finished")
        graph.canvas.press("m")
        expect(graph.item("Continue to here")).to_be_disabled()
        expect(graph.item("Continue to here")).to_contain_text("has finished")
        keys.press("Escape")
        expect(graph.canvas).to_be_focused()
        tab.page.close()
