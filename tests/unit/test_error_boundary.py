import signal
import types

import pytest

from tb_debugger_plugin.probes.support.error_boundary import STRICT, ErrorBoundary, tolerating
from tb_debugger_plugin.probes.support.job import Group, joined
from tb_debugger_plugin.probes.support.patches import Patches


@pytest.fixture
def failures():
    return []


@pytest.fixture
def boundary(failures, monkeypatch):
    monkeypatch.delenv(STRICT, raising=False)
    return ErrorBoundary(lambda: failures.append("stopped"))


def test_the_first_error_turns_the_probe_off_with_one_warning(boundary, failures, capsys):
    assert [boundary.run(int, text) for text in ("1", "x", "2")] == [1, None, None]
    with boundary:
        raise KeyError
    [line] = capsys.readouterr().err.splitlines()
    assert "the probe failed and is now off" in line
    assert "ValueError" in line
    assert failures == ["stopped"]


@pytest.mark.parametrize("ending", [KeyboardInterrupt, SystemExit])
def test_what_ends_the_program_passes_through(boundary, ending):
    with pytest.raises(ending), boundary:
        raise ending
    assert not boundary.is_off


def test_an_error_of_the_programs_signal_handler_is_the_programs(boundary):
    def on_signal(number, frame):
        raise TimeoutError

    before = signal.signal(signal.SIGUSR1, on_signal)
    try:
        with pytest.raises(TimeoutError):
            boundary.run(signal.raise_signal, signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert not boundary.is_off


def test_in_strict_mode_the_error_is_raised(boundary, monkeypatch, capsys):
    monkeypatch.setenv(STRICT, "1")
    with pytest.raises(ValueError, match="invalid literal"):
        boundary.run(int, "x")
    assert "the probe failed" in capsys.readouterr().err


def test_strict_mode_tolerates_a_refusal_but_no_bug_of_ours(monkeypatch, capsys):
    monkeypatch.setenv(STRICT, "1")
    with tolerating():
        raise MemoryError
    with pytest.raises(TypeError), tolerating():
        joined(Group(0, None))
    assert capsys.readouterr().err.count("the probe failed") == 1


def test_patches_come_off_in_the_reverse_order():
    owner, calls, patches = types.SimpleNamespace(double=lambda x: 2 * x), [], Patches()
    original = owner.double
    patches.around((owner, "double"), lambda double, x: double(x) + 1)
    patches.before((owner, "double"), calls.append)
    assert (owner.double(3), calls) == (7, [3])
    patches.remove()
    assert owner.double is original


def test_a_patch_that_the_program_has_put_over_ours_stays():
    owner, patches = types.SimpleNamespace(double=lambda x: 2 * x), Patches()
    patches.before((owner, "double"), print)
    owner.double = abs
    patches.remove()
    assert owner.double is abs
