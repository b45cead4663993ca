"""A job on the page: its ranks, the way to a fault's origin, and opting in to pauses."""

from playwright.sync_api import expect

from tb_debugger_plugin.control.settings import NextOp
from tests.support.toy import finding, joined, received
from tests.support.toy_job import ToyJob
from tests.support.waiting import wait_for


def test_a_job_is_one_entry_that_pauses_once_allowed_and_leads_to_its_fault(tab, board):
    bar = tab.frame.get_by_role("region", name="Job")

    def rank(text):
        return bar.get_by_role("button", name=f"Rank {text}")

    with ToyJob(board.debugger_port, size=3) as job:
        job.join(0, 1)
        tab.open(board)
        expect(tab.field("Program").locator("option")).to_have_text(["train.py (3 ranks)"])
        expect(rank("0: running")).to_have_attribute("aria-pressed", "true")
        expect(rank("2: not yet connected")).to_be_disabled()
        expect(tab.button("Pause")).to_be_disabled()

        job.ranks[0].link.send(received())
        expect(tab.finding).to_contain_text("No rank has reported where it began")
        job.join(2).ranks[2].link.send(finding())
        expect(tab.finding).to_contain_text("It began on rank 2, and reached rank 0.")
        tab.tab("Findings").click()
        expect(tab.findings.get_by_role("listitem")).to_have_count(1)
        rank("2: running, has the finding").press("ArrowRight")
        expect(rank("0: running, received the fault")).to_be_focused()
        tab.finding.get_by_role("button", name="It began on rank 2").click()
        expect(rank("2")).to_have_attribute("aria-pressed", "true")

        # Rank 2 is late, so the others are in the collective by the time of the pause.
        for number in 0, 1:
            job.ranks[number].in_background(job.ranks[number].train, 3)
            expect(rank(f"{number}: running, step 0")).to_be_visible()
        job.await_collective(2)
        tab.button("Allow pausing…").click()
        expect(tab.frame.get_by_role("dialog")).to_contain_text("timeout of 10 min")
        tab.button("Allow pausing").click()
        tab.button("Pause").click()
        expect(tab.status).to_contain_text("until it can pause")
        late = job.ranks[2]
        wait_for(lambda: late.link.settings.goal == NextOp(), "the goal")
        running = late.in_background(late.train, 3)
        tab.expect_pause("step 0")
        expect(tab.frame.get_by_role("timer")).to_contain_text(":")
        rank("1: waiting").click()
        expect(tab.status).to_contain_text("for a paused rank")
        tab.button("Next step").click()
        expect(tab.frame.get_by_text("All ranks are paused between steps")).to_be_visible()
        tab.button("Continue").click()
        assert joined(running)
