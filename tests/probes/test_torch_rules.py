"""Faults that make no NaN, in PyTorch."""

import numpy as np
import pytest

from tests.support import silent
from tests.support.cases import debug
from tests.support.forks import PRELOADS
from tests.support.processes import PROGRAMS, python

SCRIPTS = silent.scripts("torch")
LOOK_ALIKES = PROGRAMS / "pytorch/look_alikes.py"
FUNCTIONS = silent.functions(LOOK_ALIKES)


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("silent")
    return folder, silent.run_with_twins(folder, SCRIPTS, FUNCTIONS, preload=PRELOADS["torch"])


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_the_rule_and_the_line_and_no_warning_once_it_is_mended(script, outcome):
    silent.assert_as_labelled(script, *outcome)


@pytest.mark.parametrize("function", FUNCTIONS, ids=silent.name_of)
def test_each_look_alike_gets_its_rule_or_none(function, outcome):
    silent.assert_as_named(function, outcome[0])


def test_a_warning_keeps_what_its_op_read_and_gave(outcome):
    (warning,) = silent.warnings_in(outcome[0] / "torch_saturated_tanh")
    assert np.abs(warning.inputs[0]).mean() > 10
    assert warning.output == pytest.approx(np.tanh(warning.inputs[0]), abs=1e-6)


def test_a_broadcast_is_told_in_the_shapes_that_the_program_gave(outcome):
    (warning,) = silent.warnings_in(outcome[0] / "torch_mse_column_against_vector")
    assert "broadcasts [32, 1] against [32]," in warning.summary


def test_a_spike_keeps_its_batch_and_names_the_samples(outcome):
    (spike,) = silent.warnings_in(outcome[0] / "torch_sentinel_target")
    assert (spike.step, spike.sample.rows) == (31, (8, 9, 10))
    assert spike.batch["y"][8:11].tolist() == [[-9999]] * 3


def test_an_update_that_no_line_makes_is_missed_before_the_run_ends(outcome):
    (warning,) = silent.warnings_in(outcome[0] / "torch_update_commented_out")
    assert "no update in 10 steps" in warning.summary


def test_many_runs_print_each_warning_once_and_few_last_lines(tmp_path):
    with debug(tmp_path, PROGRAMS / "pytorch/federated.py") as program:
        program.finish()
        printed = program.stderr
    assert len(silent.warnings_in(tmp_path)) == 9
    lines = [each for each in printed.splitlines() if "Checked" in each]
    assert len(lines) == 5
    assert "2 warnings. The 2 runs before had nothing new." in lines[3]
    assert lines[4].endswith("An earlier run had the same. The run before had nothing new.")
    with python("-m", "tb_debugger_plugin", "report", tmp_path) as command:
        for text in printed, command.finish():
            assert (text.count("double-activation"), text.count("stale-gradients")) == (1, 1)
