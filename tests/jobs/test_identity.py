"""Which job a process is in, and which rank a received value came from."""

import dataclasses

import pytest

from tb_debugger_plugin import load
from tb_debugger_plugin.messages.events import Job
from tb_debugger_plugin.probes.support.job import launched
from tb_debugger_plugin.recording.writer import Writer
from tests.support.toy import finding, program_start, received

SLURM = {"SLURM_PROCID": "5", "SLURM_STEP_NUM_TASKS": "8", "SLURM_JOB_ID": "7"}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"RANK": "1", "WORLD_SIZE": "4"}, (1, 4)),
        ({"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_SIZE": "3"}, (2, 3)),
        ({"PMI_RANK": "0", "PMI_SIZE": "2"}, (0, 2)),
        (SLURM, (5, 8)),
        ({**SLURM, "RANK": "21", "WORLD_SIZE": "32"}, (21, 32)),
        ({**SLURM, "RANK": "0", "WORLD_SIZE": "1"}, None),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, None),
        ({"RANK": "4", "WORLD_SIZE": "4"}, None),
        ({"RANK": "first", "WORLD_SIZE": "4"}, None),
        ({}, None),
    ],
)
def test_the_innermost_launcher_gives_the_rank_and_size(environment, expected):
    group = launched(environment)
    assert (group and (group.rank, group.size)) == expected


def test_ranks_of_one_launch_agree_on_an_id_that_another_launch_lacks():
    assert launched(SLURM).id == launched({**SLURM, "SLURM_PROCID": "0"}).id
    assert launched(SLURM).id != launched({**SLURM, "SLURM_JOB_ID": "8"}).id


def record(logdir, rank, *findings, hours_later=0):
    start = program_start(rank=rank, job=Job("same", 3))
    start = dataclasses.replace(start, time=start.time + hours_later * 3600e6)
    writer = Writer(logdir, start, 1 << 20)
    for each in findings:
        writer.send(each)
    writer.close()


def origins(logdir):
    return [
        each.origin and dataclasses.astuple(each.origin)
        for recording in load(logdir)
        for each in recording.findings
        if each.rule == "received"
    ]


def test_a_received_value_points_to_the_nearest_fault_before_it(tmp_path):
    record(tmp_path, 0, received(1), received(6), received(30))
    record(tmp_path, 1, finding(5))
    record(tmp_path, 2, finding(30))
    assert origins(tmp_path) == [None, (1, 5), (2, 30)]


def test_a_second_launch_with_the_same_id_is_another_job(tmp_path):
    record(tmp_path, 0)
    record(tmp_path, 1, finding(5))
    record(tmp_path, 0, received(5))
    record(tmp_path, 1)
    assert origins(tmp_path) == [None]


def test_a_rank_that_starts_a_day_later_is_of_another_launch(tmp_path):
    record(tmp_path, 0, finding(2))
    record(tmp_path, 1, received(5), hours_later=24)
    assert origins(tmp_path) == [None]


def test_a_fault_that_its_rank_has_recovered_from_is_no_origin(tmp_path):
    record(tmp_path, 0, received(3), received(35))
    record(tmp_path, 1, finding(3), received(35))
    assert origins(tmp_path) == [(1, 3), None, None]
