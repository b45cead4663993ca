import pytest

import tb_debugger_plugin
from tests.support.forks import PRELOADS
from tests.support.live import LOG, launch
from tests.support.plugin import Hosted
from tests.support.processes import PROGRAMS, on_keras, python
from tests.support.waiting import wait_for


def events_of(logdir, script, *arguments, status=0, **options):
    command = "-m", "tb_debugger_plugin", "run", "--logdir", logdir, PROGRAMS / script, *arguments
    with python(*command, **options) as program:
        printed = program.finish(status)
    [recording] = tb_debugger_plugin.load(logdir)
    return printed, recording.events


def skipped_steps(events):
    return [each.step for each in events if each.kind == "skipped"]


def test_what_happens_to_a_program_is_logged(tmp_path):
    printed, events = events_of(tmp_path, "event_log.py", "torch", status=1)
    assert skipped_steps(events) == [int(step) for step in printed.split()] == [0, 1, 6]
    rest = [each for each in events if each.kind != "skipped"]
    expected = [
        ("log", "info", None, "before any framework"),
        ("compiled", "info", 0, "Compiled compiled_region_0"),
        ("warning", "warning", 2, "UserWarning: shown <b> ("),
        ("log", "debug", 2, "{'from': 'a thread'}"),
        ("exception", "error", 2, "ValueError: invalid literal for int() with base 10: 'x' (in lo"),
        ("finding", "error", 6, "log(0.0) = -inf ("),
        ("exception", "error", 6, "KeyError: 'the end'"),
        ("exit", "info", 6, "Ended after 7 steps, with status 1"),
    ]
    assert [(each.kind, each.level, each.step) for each in rest] == [e[:3] for e in expected]
    assert all(each.text.startswith(e[3]) for each, e in zip(rest, expected, strict=True))


@pytest.mark.parametrize(
    ("backend", "mode"), [("tensorflow", "compiled"), ("tensorflow", "eager"), ("jax", "compiled")]
)
def test_the_updates_that_keras_skips_are_logged(tmp_path, backend, mode):
    printed, events = events_of(tmp_path, "event_log.py", mode, **on_keras(backend))
    assert skipped_steps(events) == [int(step) for step in printed.split()] == [0, 1, 2, 3, 4]
    compiled = [each.text for each in events if each.kind == "compiled"]
    assert compiled == ["Compiled train_step(float32[2, 4], float32[2, 1])"] * (mode == "compiled")


def test_the_updates_that_flax_skips_are_logged(tmp_path):
    printed, events = events_of(tmp_path, "event_log.py", "flax", preload=PRELOADS["jax"])
    assert skipped_steps(events) == [int(step) for step in printed.split()] == [0, 1, 2]


def test_a_live_log_tells_of_pauses_and_changes_once(tmp_path):
    with (
        Hosted("--debugger_port", 0, logdir=tmp_path) as hosted,
        launch(tmp_path, hosted.port, 3, wait=True) as program,
    ):
        hosted.paused()
        hosted.go("to_op", op=LOG)
        hosted.post("api/replace", tensor=f"{LOG}:0", slice="[0]", value=-7)
        hosted.command("continue")
        program.finish()
        wait_for(lambda: hosted.program["status"] == "finished", "the end")
        live = [each["text"] for each in hosted.get("api/events")["events"]]
    assert live == [
        f"Connected to the debugger at localhost:{hosted.port}",
        "Paused at the start of the step",
        f"Paused at the op you asked for: {LOG}",
        f"Replaced {LOG}:0[0] with -7",
        "Ended after 3 steps",
    ]
    assert [each.text for each in tb_debugger_plugin.load(tmp_path)[0].events] == live


def test_the_server_logs_for_a_stock_client(hosted):
    program = hosted.run("arithmetic")
    hosted.paused()
    program.popen.kill()
    wait_for(lambda: hosted.program["status"] == "lost", "the loss")
    kinds = [each["kind"] for each in hosted.get("api/events")["events"]]
    assert (kinds[0], kinds[-1]) == ("connected", "lost")
    assert sorted(kinds[1:-1]) == ["compiled", "paused"]


def test_log_needs_no_probe_but_a_known_level():
    tb_debugger_plugin.log("nobody listens")
    with pytest.raises(ValueError, match="'loud' is none of debug, info, warning, error"):
        tb_debugger_plugin.log("x", level="loud")
