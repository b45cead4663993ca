import pytest

from tb_debugger_plugin.control.settings import Run
from tb_debugger_plugin.core import profiles
from tb_debugger_plugin.core.debugger import Debugger, RefusedError
from tb_debugger_plugin.core.program import Capability
from tb_debugger_plugin.messages.profiles import Capture, Stage, TraceFile


def add(debugger, name, *capabilities):
    return debugger.add_program(name, name, "torch", capabilities, Run())


@pytest.mark.parametrize("capabilities", [(), (Capability.CONTROL, Capability.DIAGNOSE)])
def test_recordings_and_stock_clients_are_refused(capabilities):
    debugger = Debugger(1)
    program = add(debugger, "stock", *capabilities)
    with pytest.raises(RefusedError, match="needs a connected probe"):
        profiles.start_capture(debugger, program, 1)
    with pytest.raises(RefusedError, match="needs a connected probe"):
        profiles.collect_graphs(debugger, program, False)


def test_a_lost_program_fails_its_capture_until_it_says_otherwise():
    debugger = Debugger(1)
    program = add(debugger, "a", Capability.PROFILE)
    profiles.start_capture(debugger, program, 3)
    profiles.take_news(debugger, program, Capture("an earlier one", Stage.DONE, 1))
    assert program.capture.stage is Stage.WAITING
    profiles.note_disconnection(debugger, program)
    assert (program.capture.stage, program.orders) == (Stage.FAILED, ())
    profiles.take_news(debugger, program, Capture(program.capture.id, Stage.DONE, 3))
    assert program.capture.stage is Stage.DONE


def test_a_capture_that_the_program_never_heard_of_can_be_stopped():
    debugger = Debugger(1)
    program = add(debugger, "a", Capability.PROFILE)
    profiles.start_capture(debugger, program, 3)
    profiles.take_orders(debugger, program)
    profiles.stop_capture(debugger, program)
    assert program.capture.is_over


def test_old_traces_make_room_for_new_ones(monkeypatch):
    monkeypatch.setattr(profiles, "MAX_KEPT_BYTES", 10)
    debugger = Debugger(1)
    programs = [add(debugger, name) for name in "abc"]
    for program in programs:
        files = (TraceFile("/logs/trace", 4, b"1234"),)
        profiles.take_news(debugger, program, Capture("id", Stage.DONE, 1, files=files))
    assert [each.capture.files[0].data for each in programs] == [None, b"1234", b"1234"]
