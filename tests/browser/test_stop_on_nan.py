import re

from playwright.sync_api import expect

from tb_debugger_plugin import load
from tests.browser.tab import Tab
from tests.support.processes import TensorBoard, python, with_stock_wrapper


def test_one_press_finds_the_log_in_two_tabs_behind_a_prefix(tab, tmp_path):
    other = Tab(tab.page.context.new_page())
    with TensorBoard(tmp_path, "--debugger_port", 0, "--path_prefix", "/behind/proxy") as board:
        script = with_stock_wrapper("tf1_log_of_zero.py", board.debugger_port, tmp_path)
        with python(script) as program:
            tab.open(board)
            other.open(board)
            find_the_log(tab, other)
            reload_while_paused(tab, other)

            other.button("Stop on NaN").click()
            expect(tab.button("Stop on NaN")).to_have_attribute("aria-pressed", "false")
            other.page.close()
            tab.button("Continue").click()
            assert program.finish().endswith("non-finite\n")
        expect(tab.status).to_contain_text("Idle")
        expect(tab.finding).to_contain_text("log(0.0) = -inf")
        expect(tab.field("Program").locator("option")).to_have_count(1)
        tab.page.goto("about:blank")
    assert other.errors == []

    (recording,) = load(tmp_path)
    (finding,) = recording.findings
    assert (recording.status, finding.culprit.op, finding.culprit.line) == ("finished", "Log", 17)
    assert finding.inputs[0][finding.culprit.index] == 0
    script.write_text("# edited since")
    with TensorBoard(tmp_path) as board:
        tab.requests.clear()
        tab.open(board)
        expect(tab.finding).to_contain_text(finding.summary)
        expect(tab.marked_line).to_contain_text("tf.log(probs)")
        tab.page.close()


def find_the_log(tab, other):
    tab.expect_pause("step 0")
    expect(tab.frame.get_by_text("Looking for a NaN?")).to_be_visible()
    tab.tab("Findings").click()
    expect(tab.findings).to_contain_text("Nothing is looking for findings")
    toggle = tab.button("Stop on NaN")
    expect(toggle).to_have_attribute("title", re.compile("harmless mask.*every tensor.*slows"))
    expect(toggle).to_have_attribute("aria-pressed", "false")
    toggle.click()

    for each in tab, other:
        each.expect_pause("on a finding")
        expect(each.button("Stop on NaN")).to_have_attribute("aria-pressed", "true")
        for text in "log(0.0) = -inf", "tf1_log_of_zero.py:17", "The loss is NaN", "log_softmax":
            expect(each.finding).to_contain_text(text)
        expect(each.selected_op).to_have_accessible_name("Log")
        expect(each.marked_line).to_contain_text("tf.log(probs)")
        expect(each.marked_line).to_be_in_viewport()
    expect(tab.finding.get_by_role("img", name="Loss before the finding")).to_be_visible()
    expect(tab.findings).to_contain_text("log(0.0) = -inf")
    expect(tab.source.locator("[data-chain=true] .number")).to_have_text(["17", "18"])


def reload_while_paused(tab, other):
    tab.page.keyboard.press("j")
    expect(tab.selected_op).to_have_accessible_name("mul")
    tab.tab("Source").press("ArrowRight")
    expect(tab.tab("Graph")).to_be_focused()
    tab.page.reload()

    tab.expect_pause("on a finding")
    expect(tab.selected_op).to_have_accessible_name("mul")
    expect(tab.finding.get_by_role("button", pressed=True)).to_have_text("mul NaN")
    for name in "Graph", "Findings":
        expect(tab.tab(name)).to_have_attribute("aria-selected", "true")
    # The pause is shared, and the selection is not.
    expect(other.selected_op).to_have_accessible_name("Log")

    tab.button("tf1_log_of_zero.py:17").click()
    expect(tab.marked_line).to_contain_text("tf.log(probs)")
