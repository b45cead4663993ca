import gzip
from pathlib import Path

from playwright.sync_api import expect

from tests.support.live import launch


def test_a_paused_program_is_profiled_and_its_trace_downloaded(tab, board, tmp_path):
    with launch(tmp_path, board.debugger_port, 12, wait=True) as program:
        tab.open(board)
        tab.expect_pause("step 0")
        switch = tab.frame.get_by_role("checkbox", name="Collect graphs")
        switch.click()
        expect(switch).not_to_be_checked()
        expect(tab.frame.get_by_text("Collecting graphs is off")).to_be_visible()

        tab.button("Profile").click()
        tab.expect_pause("step 5")
        tab.page.reload()
        panel = tab.frame.get_by_role("tabpanel", name="Profile")
        expect(panel).to_contain_text("5 steps from step 0")
        row = panel.get_by_role("row").filter(has=tab.frame.get_by_text("aten::log", exact=True))
        expect(row.get_by_role("cell").nth(1)).to_have_text("5")
        with tab.page.expect_download() as download:
            panel.get_by_role("link", name="Download the trace for Perfetto").click()
        assert b"aten::log" in gzip.decompress(Path(download.value.path()).read_bytes())

        expect(switch).not_to_be_checked()
        tab.button("Turn it on").click()
        expect(switch).to_be_checked()
        tab.button("Continue").click()
        program.finish()
        expect(tab.button("Profile")).to_have_attribute("title", "The program has finished")
        expect(tab.button("Profile")).to_be_disabled()
        expect(row).to_be_visible()
