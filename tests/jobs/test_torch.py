"""One torchrun job tries many ways to spread a model, and many faults."""

import json

import pytest

from tb_debugger_plugin import load
from tests.support.cases import marked_line
from tests.support.processes import PROGRAMS
from tests.support.torchrun import torchrun

SCRIPT = PROGRAMS / "jobs" / "torch_cases.py"
STEP = 3

HARMLESS = [
    *(f"{spread}-metric" for spread in ("ddp", "fsdp")),
    *(f"{spread}-guard-counted" for spread in ("ddp", "fsdp")),
    "ddp-skip-backward",
    "ddp-scaler-backward",
    "fsdp-clean-backward",
    "fsdp-scaler-backward",
    "parallel",
]
# The collective that brought it to the other rank, and that rank's step.
SPREADING = {
    "ddp-forward": ("all_reduce", STEP),
    "ddp-clip-backward": ("all_reduce", STEP),
    "ddp-batch": ("all_reduce", STEP),
    "ddp-optimizer": ("all_reduce", STEP + 1),
    "ddp-views-backward": ("all_reduce", STEP),
    "ddp-static-backward": ("all_reduce", STEP),
    "ddp-hook-backward": ("all_reduce", STEP),
    "ddp-hook-dirty-behind-backward": ("all_reduce", STEP),
    "ddp-compiled-forward": ("all_reduce", STEP),
    "ddp-gathered-forward": ("all_gather", STEP),
    "ddp-guard-forward": ("all_reduce", STEP),
    "ddp-guard-backward": ("all_reduce", STEP),
    "ddp-thread-guard-forward": ("all_reduce", STEP),
    "fsdp-forward": ("reduce_scatter", STEP),
    "fsdp-clip-backward": ("reduce_scatter", STEP),
    "fsdp-shard": ("reduce_scatter", STEP),
    "fsdp-optimizer": ("all_gather", STEP + 1),
    "fsdp-guard-backward": ("reduce_scatter", STEP),
    "manual-late-backward": ("all_reduce", STEP),
    "manual-guard-backward": ("all_reduce", STEP),
    "manual-ring-forward": ("recv", STEP),
    "manual-ring-guard-forward": ("recv", STEP),
    "functional-backward": ("all_reduce", STEP),
    "zero-backward": ("reduce_scatter", STEP),
    "parallel-forward": ("all_reduce", STEP + 1),
}
OTHERS = [
    "ddp-accumulate-backward",
    "ddp-parameter",
    "fsdp-forward-everywhere",
    "ddp-scaler-forward",
]
CASES = [*HARMLESS, *SPREADING, *OTHERS]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    with torchrun(SCRIPT, folder, *CASES) as job:
        job.finish(timeout=280)
    return folder


def findings(folder, case):
    first, second = load(folder / case)
    assert (first.rank, second.rank, first.job) == (0, 1, second.job)
    return first.findings, second.findings


def test_each_rank_has_the_same_losses_and_count_of_collectives_as_without_us(folder):
    for case in CASES:
        for rank in (0, 1):
            result = json.loads((folder / case / f"{rank}.json").read_text())
            assert result["debugged"] == result["plain"], case
            assert result["plain"][1] > 0, case


@pytest.mark.parametrize("case", HARMLESS)
def test_what_does_no_harm_gives_no_finding(folder, case):
    assert findings(folder, case) == ((), ())


@pytest.mark.parametrize("case", SPREADING)
def test_a_fault_is_reported_where_it_began_and_the_other_rank_points_there(folder, case):
    [received], [began] = findings(folder, case)
    line = marked_line(SCRIPT, case.rpartition("-")[2])
    assert (began.rule, began.step, began.origin) == ("non-finite", STEP, None)
    assert (began.culprit.file, began.culprit.line) == (str(SCRIPT), line)
    collective, step = SPREADING[case]
    assert (received.rule, received.step) == ("received", step)
    assert (received.origin.rank, received.origin.step) == (1, STEP)
    assert collective in received.summary


@pytest.mark.parametrize(("spread", "reads"), [("ddp", 1), ("fsdp", 2)])
def test_a_healthy_step_reads_the_device_once_or_twice(folder, spread, reads):
    result = json.loads((folder / f"{spread}-guard-counted" / "0.json").read_text())
    assert result["reads"] == [reads] * 2


def test_a_gradient_that_waits_under_no_sync_is_harm_at_the_update(folder):
    [received], [began] = findings(folder, "ddp-accumulate-backward")
    assert (began.step, began.culprit.step) == (STEP + 1, STEP)
    assert began.culprit.line == marked_line(SCRIPT, "backward")
    assert (received.rule, received.origin.rank) == ("received", 1)


def test_a_bad_parameter_is_followed_through_the_first_broadcast(folder):
    [began], [received] = findings(folder, "ddp-parameter")
    assert (began.rule, began.culprit.line) == ("non-finite", marked_line(SCRIPT, "parameter"))
    assert (received.rule, received.step, received.origin.rank) == ("received", 0, 0)


def test_a_fault_that_each_rank_makes_began_on_each(folder):
    for [began] in findings(folder, "fsdp-forward-everywhere"):
        assert (began.rule, began.culprit.line) == ("non-finite", marked_line(SCRIPT, "forward"))


def test_a_rank_whose_scaler_skips_what_it_received_has_no_finding(folder):
    unharmed, [began] = findings(folder, "ddp-scaler-forward")
    assert (unharmed, began.rule, began.step) == ((), "non-finite", STEP)
