"""The Python API, and the promises that the probe makes to any program."""

import textwrap

import numpy as np
import pytest

import tb_debugger_plugin
from tests.support.cases import debug
from tests.support.processes import python

LOOP = """
import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)

def step(weight):
    optimizer.zero_grad()
    loss = torch.log(model(torch.ones(3, 2)).abs() * weight).mean()
    print("loss", loss.item())
    loss.backward()
    optimizer.step()
"""


@pytest.fixture
def run(tmp_path):
    """Runs the training step above, followed by this code. Gives its output and its recording."""

    def run(code, launched=False, status=0):
        script, logdir = tmp_path / "train.py", tmp_path / "debugger_logs"
        script.write_text(LOOP + textwrap.dedent(code))
        with debug(logdir, script) if launched else python(script, cwd=tmp_path) as program:
            printed = program.finish(status)
            [recording] = tb_debugger_plugin.load(logdir)
            return printed, program.stderr, recording

    return run


def test_guard_alone_records_a_finding_and_prints_nothing_twice(run):
    printed, errors, recording = run("""
        from tb_debugger_plugin import guard
        for weight in (1, 1, 0, 1):
            guard(step)(weight)
    """)
    [finding] = recording.findings
    assert (finding.step, finding.summary) == (2, "log(0.0) = -inf at [0, 0]")
    assert (printed.count("loss"), recording.steps) == (4, 4)
    assert "tensorboard --logdir" in errors


def test_guard_does_not_take_a_batch_from_an_iterator(run):
    printed, _, recording = run("""
        from tb_debugger_plugin import guard
        weights = iter([1, 0, 1, 1])
        for _ in range(3):
            guard(lambda batches: step(next(batches)))(weights)
        print("left", list(weights))
    """)
    assert "left [1]" in printed
    assert "from an iterator" in recording.findings[0].text


def test_attach_watch_pause_and_detach(run):
    printed, errors, recording = run("""
        from tb_debugger_plugin import attach, pause, watch
        call = nn.Module.__call__
        with attach(name="cell") as attached:
            step(1)
            print(watch(model.bias, "the bias") is model.bias)
            pause()
            pause()
        step(0)
        print(attached.findings, nn.Module.__call__ is call, torch._C._len_torch_dispatch_stack())
    """)
    assert printed.splitlines()[1::2] == ["True", "() True 0"]
    assert errors.count("no debugger is connected") == 1
    assert (recording.name, recording.steps) == ("cell", 1)


def test_attach_sees_an_uncaught_exception(run):
    _, errors, recording = run(
        """
        from tb_debugger_plugin import attach
        attach()
        torch.distributions.Categorical(model(torch.ones(2)).abs().neg().sqrt())
        """,
        status=1,
    )
    assert recording.findings[0].culprit.op == "aten.sqrt"
    assert errors.index("tb-debugger:") < errors.index("Traceback")


def test_an_exception_that_speaks_of_nan_needs_no_named_value(run):
    code = """
        torch.autograd.set_detect_anomaly(True)
        (model(torch.ones(2)) * 0).sqrt().sum().backward()
    """
    [finding] = run(code, launched=True, status=1)[2].findings
    assert finding.culprit.op == "SqrtBackward0/div"


def test_an_infinity_written_into_the_data_is_no_mask(run):
    code = """
        data = torch.randn(4, 3, 2)
        data[2, 1, 0] = float("inf")
        for batch in data:
            model(batch).square().mean().backward()
    """
    [finding] = run(code, launched=True)[2].findings
    assert (finding.step, finding.culprit.phase) == (2, "input")
    assert "data[2, 1, 0] =" in finding.text


def test_a_librarys_nan_fill_blames_the_op_that_selects_it(run):
    code = "torch.logdet(-model(torch.ones(1, 2)).abs()).backward()"
    assert run(code, launched=True)[2].findings[0].culprit.op == "aten.where"


def test_an_unrelated_exception_beside_a_harmless_nan_is_no_finding(run):
    code = "step(1)\nratio = torch.zeros(2) / 0\n{}['missing']"
    assert not run(code, launched=True, status=1)[2].findings


@pytest.mark.parametrize(("weights", "steps"), [("1, 1, 0", [2]), ("1, 0, 1, 0", [])])
def test_a_program_that_stops_at_a_bad_loss_has_a_finding_unless_it_skips_them(run, weights, steps):
    code = f"""
        for weight in ({weights}):
            loss = (model(torch.ones(2)).abs() * weight).log().sum()
            if loss.isfinite():
                loss.backward()
        metric = (model(torch.ones(2)) * 0 / 0).mean()
    """
    assert [finding.step for finding in run(code, launched=True)[2].findings] == steps


def test_the_programs_own_dispatch_mode_is_left_in_order(run):
    code = """
        from torch.utils.flop_counter import FlopCounterMode
        for number in range(8):
            with FlopCounterMode(display=False) as counter:
                step(1)
            print("flops", counter.get_total_flops(), torch._C._len_torch_dispatch_stack())
        step(0)
    """
    printed, _, recording = run(code, launched=True)
    assert (printed.count("flops 24 1"), recording.findings[0].step) == (8, 8)


def test_an_averaged_copy_that_is_never_called_is_state_too(run):
    code = """
        import copy
        average = copy.deepcopy(model)
        for count in (1, 0):
            step(1)
            with torch.no_grad():
                average.weight.add_((model.weight - average.weight) / count)
    """
    [finding] = run(code, launched=True)[2].findings
    assert (finding.step, finding.culprit.op) == (1, "aten.div")


def test_a_second_fault_is_found_after_the_program_recovers(run):
    code = """
        import copy
        saved = copy.deepcopy(model.state_dict())
        for _ in range(2):
            for weight in (1, 0, 1):
                step(weight)
            model.load_state_dict(saved)
            step(1)
        (model(torch.ones(2)) / 0).sum().backward()
    """
    findings = run(code, launched=True)[2].findings
    assert [(f.step, f.culprit.op) for f in findings] == [(1, "aten.log"), (8, "aten.div")]


@pytest.mark.shielded
def test_a_fault_in_the_probe_warns_once_and_the_program_runs_on(run):
    code = """
        from tb_debugger_plugin.probes.torch.ops.provenance import Provenance
        Provenance.record = None
        for weight in (1, 0, 0):
            step(weight)
    """
    printed, errors, _ = run(code, launched=True)
    assert (printed.count("loss"), errors.count("the probe failed")) == (3, 1)


def test_a_chain_of_thousands_of_ops_is_cut_and_keeps_its_culprit(run):
    code = """
        hidden = torch.sqrt(-model(torch.ones(2)).abs())
        for _ in range(3000):
            hidden = hidden * 0.5
        hidden.sum().backward()
    """
    [finding] = run(code, launched=True)[2].findings
    assert finding.culprit.op == "aten.sqrt"
    assert "(3002 ops)" in finding.text
    assert np.isnan(finding.chain[-1].number)
