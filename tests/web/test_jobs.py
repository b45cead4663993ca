"""A job's ranks through the routes: grouping, findings, and pausing them as one."""

import dataclasses

import pytest

from tb_debugger_plugin.control.decide import Reason, Stop
from tb_debugger_plugin.control.settings import Gate, NextOp
from tb_debugger_plugin.messages.events import Job, ProgramEnd
from tb_debugger_plugin.recording.writer import Writer
from tests.support.plugin import Hosted
from tests.support.toy import ON_FINDING, X, Y, finding, joined, program_start, received
from tests.support.toy_job import ToyJob, newest_job, order, reach
from tests.support.waiting import wait_for


@pytest.fixture
def hosted():
    with Hosted("--debugger_port", 0) as hosted:
        yield hosted


def test_nothing_holds_a_job_until_it_opts_in_and_then_all_move_together(hosted):
    hosted.post("api/gates", state="break", tensors=[str(Y)])
    hosted.post("api/gates", state="watch", tensors=[str(X)])
    hosted.post("api/conditions", add={"test": "max", "above": 0})
    with ToyJob(hosted.port, size=3) as job:
        job.join(0, 1, 2).train(3)
        assert job.has_trained()
        settings = job.ranks[0].link.settings
        assert (settings.gates, settings.may_pause) == ({X: Gate.WATCH}, False)
        for action in "pause", "next_op", "next_step":
            assert "timeout of 10 min" in order(hosted, action, 409)["error"]

        hosted.post("api/conditions", remove={"test": "max", "above": 0})
        order(hosted, "allow_pausing")
        wait_for(lambda: all(t.link.settings.may_pause for t in job.ranks.values()), "the leave")
        job.train(10)
        reach(hosted, *[("gate", 3)] * 3)
        assert 0 < newest_job(hosted)["seconds_left"] < 600
        order(hosted, "continue")
        reach(hosted, *[("gate", 4)] * 3)
        hosted.post("api/gates", state="off", all=True)
        order(hosted, "steps", steps=2)
        reach(hosted, *[("step", 6)] * 3)
        assert not newest_job(hosted)["at_risk"]
        order(hosted, "next_op", program=job.id(2))
        reach(hosted, *[("op", 6)] * 3)
        order(hosted, "to_op", op=Y.op)
        reach(hosted, *[("op", 7)] * 3)

        hosted.post("api/gates", state="break", tensors=[str(Y)])
        order(hosted, "allow_pausing", on=False)
        assert job.has_trained()


def test_a_rank_in_a_collective_waits_and_its_clock_runs_on(hosted):
    with ToyJob(hosted.port) as job:
        job.join(0, 1)
        order(hosted, "allow_pausing")
        ahead, behind = job.ranks.values()
        running = ahead.in_background(ahead.train, 3)
        wait_for(lambda: hosted.get("api/state")["programs"][0]["step"] == 0, "the step")
        job.await_collective(1)
        order(hosted, "pause")
        wait_for(lambda: behind.link.settings.goal == NextOp(), "a goal")
        behind.in_background(behind.train, 3)
        reach(hosted, "waiting", ("step", 0))
        before = newest_job(hosted)
        assert (before["held_by"], before["at_risk"]) == (job.id(1), True)
        order(hosted, "next_op", program=job.id(0))
        reach(hosted, "waiting", ("op", 0))
        assert newest_job(hosted)["seconds_left"] < before["seconds_left"]
        order(hosted, "next_step", program=job.id(0))
        reach(hosted, ("step", 1), ("step", 1))
        order(hosted, "continue")
        assert joined(running)


def test_a_rank_that_is_ahead_stays_for_the_others_to_catch_up(hosted):
    with ToyJob(hosted.port, timeout=0) as job:
        job.join(0, wait=True).join(1)
        job.ranks[1].step = 0
        for toy in job.ranks.values():
            toy.collective = lambda: None
        job.train(3)
        reach(hosted, ("step", 0), ("step", 1))
        state = newest_job(hosted)
        assert (state["timeout"], state["seconds_left"]) == (None, None)
        assert "has not said" in state["warning"]
        order(hosted, "next_step", program=job.id(0))
        reach(hosted, ("step", 1), ("step", 1))


def test_a_rank_that_pauses_by_itself_holds_the_others_until_it_is_lost(hosted):
    with ToyJob(hosted.port) as job:
        other, asking = job.join(0, 1).ranks.values()
        other.collective = lambda: None
        asking.in_background(asking.link.pause, Stop(Reason.REQUEST, "by request"), 0, None, asking)
        wait_for(lambda: other.link.settings.may_pause, "the leave")
        running = other.in_background(other.train, 3)
        reach(hosted, ("step", 1), ("request", 0))
        asking.link.close()
        reach(hosted, ("step", 1), "lost")
        order(hosted, "continue", program=job.id(1))
        assert joined(running)
        assert newest_job(hosted)["lead"] == job.id(1)
    # The launcher gives the next launch the same id, and that has not opted in.
    with ToyJob(hosted.port) as again:
        again.join(1, 0)
        jobs = hosted.get("api/state")["jobs"]
        assert [each["programs"] for each in jobs] == [[j.id(0), j.id(1)] for j in (job, again)]
        assert not jobs[1]["may_pause"]


def test_one_fault_is_listed_once_and_pauses_once(hosted):
    with ToyJob(hosted.port, size=4) as job:
        job.join(0, 1, 2)
        for rank in 0, 1:
            job.ranks[rank].link.send(received(5))
        wait_for(lambda: [f["ranks"] for f in newest_job(hosted)["faults"]] == [[0, 1]], "both")
        assert hosted.get("api/findings", program=job.id(0))["findings"][0]["origin"] is None

        faulty, innocent = job.ranks[2], job.ranks[0]
        faulty.link.send(finding(5))
        faulty.in_background(faulty.link.pause, ON_FINDING, 5, None, faulty)
        reach(hosted, "waiting", "waiting", ("finding", 5))
        (fault,) = newest_job(hosted)["faults"]
        assert (fault["ranks"], fault["received"]) == ([2], [0, 1])
        (began,) = hosted.get("api/findings")["findings"]
        origin = hosted.get("api/findings", program=job.id(0))["findings"][0]["origin"]
        assert origin == {"program": job.id(2), "rank": 2, "finding": began["id"]}
        order(hosted, "continue")
        assert joined(innocent.in_background(innocent.link.pause, ON_FINDING, 5, None, innocent))


def test_recorded_ranks_are_grouped_by_launch(tmp_path):
    def record(rank, seconds, *messages):
        start = program_start(rank=rank, job=Job("none", 2))
        start = dataclasses.replace(start, time=seconds * 1e6)
        writer = Writer(tmp_path, start, 1 << 20)
        for message in (*messages, ProgramEnd(start.time + 5e6, 1)):
            writer.send(message)
        writer.close()
        return start.id

    first = [record(0, 1, received()), record(1, 2, finding())]
    second = [record(0, 11), record(1, 10)]
    with Hosted(logdir=tmp_path) as hosted:
        wait_for(lambda: any(j["faults"] for j in hosted.get("api/state")["jobs"]), "a fault")
        wait_for(lambda: hosted.get("api/state")["jobs"][0]["faults"][0]["received"], "both")
        jobs = hosted.get("api/state")["jobs"]
        assert [job["programs"] for job in jobs] == [first, second]
        assert [job["lead"] for job in jobs] == [first[1], second[0]]
        assert "live" in order(hosted, "allow_pausing", 409, program=first[0])["error"]
