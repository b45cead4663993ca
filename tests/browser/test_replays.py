import re

from playwright.sync_api import expect

from tests.support.live import launch
from tests.support.processes import PROGRAMS

SCRIPT = PROGRAMS / "conformance" / "jax_program.py"


def test_the_page_says_what_comes_from_a_replay(tab, board, tmp_path):
    tab.open(board)
    with launch(tmp_path, board.debugger_port, 3, wait=True, script=SCRIPT):
        tab.expect_pause("at the start of the step")
        expect(tab.status).not_to_contain_text("replay")
        tab.op("log_0").get_by_role("button", name="Break at").click()
        expect(tab.drawer).to_contain_text("log_0")
        tab.button("Continue").click()
        tab.expect_pause("Paused in a replay", "at a breakpoint")
        output = tab.tensor("output log_0:0")
        expect(output.get_by_role("link", name="Download as .npy")).to_be_visible()
        mark = output.get_by_text("replayed")
        expect(mark).to_have_attribute("title", re.compile("op by op.*round.*untouched"))
        expect(output.get_by_role("button", name="Edit")).to_have_count(0)

        tab.tab("State").click()
        tab.frame.get_by_role("option", name="parameter params/w").click()
        parameter = tab.tensor("parameter params/w:0")
        expect(parameter.get_by_role("link", name="Download as .npy")).to_be_visible()
        expect(parameter).not_to_contain_text("replayed")
