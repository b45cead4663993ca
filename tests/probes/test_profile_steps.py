"""Profiles the steps of connected programs through the page's routes."""

import contextlib
import sys
from pathlib import Path

import pytest

from tb_debugger_plugin.wire.traces import slowest_ops
from tests.support.forks import PRELOADS
from tests.support.live import SCRIPT, launch, losses
from tests.support.processes import ONE_THREAD, PROGRAMS, python
from tests.support.waiting import wait_for

STYLES = {
    "torch": ["module", "bare", "guard", "compiled", "keras"],
    "jax": ["compiled", "eager", "keras"],
    "tensorflow": ["compiled", "eager", "keras"],
}
# These can run a step again, and so find the op at fault with the checks off.
REPLAYED = [("torch", "guard"), ("jax", "compiled"), ("tensorflow", "compiled")]
# What our checks run, and the programs do not.
OUR_OPS = ("aten::dot", "L2Loss", "_squares")


class Driver:
    def __init__(self, hosted, process, folder):
        self.hosted, self.process, self.folder = hosted, process, folder

    def until(self, check, what):
        def found():
            result = check(self.hosted.program)
            assert result or self.process.popen.poll() is None, self.process.stderr
            return result

        return wait_for(found, what)

    def do(self, action):
        (self.folder / "next").write_text(action)
        request = (self.folder / "next").rename(self.folder / "do")
        self.until(lambda _: not request.exists(), action)

    def begin(self, steps=1000):
        self.hosted.command("profile", steps=steps)
        self.until(lambda program: program["profile"]["steps"], "a profiled step")

    def result(self, program=None):
        program = program or self.hosted.program["id"]

        def over():
            profile = self.hosted.get("api/profile", program=program)
            return profile["stage"] in ("done", "failed") and profile

        return wait_for(over, "the end of the capture")

    def end(self):
        program = self.hosted.program["id"]
        (self.folder / "stop").touch()
        wait_for(lambda: not (self.folder / "stop").exists(), "the end of the program")
        return program


@pytest.mark.parametrize("framework", STYLES)
def test_the_page_profiles_steps(hosted, tmp_path, framework):
    styles = STYLES[framework]
    arguments = PROGRAMS / "profiled.py", framework, hosted.port, tmp_path, *styles
    with python(*arguments, env=ONE_THREAD, preload=PRELOADS[framework]) as process:
        driver = Driver(hosted, process, tmp_path)
        for style in styles:
            driver.until(lambda now, style=style: now["pauses"] and now["name"] == style, style)
            graphs_wait_for_the_switch(driver)
            a_paused_program_runs_the_steps_and_pauses(driver)
            if style == styles[0]:
                other_profilers_come_first(driver)
                a_failure_stops_nothing(driver)
            if style == "module" and sys.platform == "linux":
                memory_bounds_a_capture(driver)
            if style == "keras":
                the_end_of_the_program_ends_the_capture(driver)
            else:
                harm_is_noticed(driver, (framework, style) in REPLAYED)
        process.finish()


def test_a_capture_to_the_end_changes_no_number(hosted, tmp_path):
    with python(SCRIPT, 6) as plain, launch(tmp_path, hosted.port, 6, wait=True) as profiled:
        hosted.paused()
        hosted.command("profile", steps=100)
        assert losses(profiled.finish()) == losses(plain.finish()) != []
    profile = Driver(hosted, profiled, tmp_path).result()
    assert (profile["stage"], profile["steps"], profile["note"]) == (
        "done",
        6,
        "The program ended.",
    )


def graphs_wait_for_the_switch(driver):
    hosted = driver.hosted
    hosted.command("continue")
    driver.until(lambda program: program["step"] > 3, "some steps")
    assert (hosted.program["collects_graphs"], hosted.program["graphs"]) == (False, [])
    hosted.command("collect_graphs", on=True)
    assert driver.until(lambda program: program["graphs"], "a graph")[0]["ops"] > 5
    assert hosted.program["collects_graphs"]


def a_paused_program_runs_the_steps_and_pauses(driver):
    hosted = driver.hosted
    first = hosted.go("steps", steps=2)["step"]
    # It would pause at every op, were the checks on.
    condition = {"test": "max", "above": -1e9}
    hosted.post("api/conditions", add=condition)
    bare = hosted.program["name"] == "bare"
    if bare:
        # Its capture begins only after this step's backward pass.
        hosted.post("api/conditions", remove=condition)
        first += 1
    pause = hosted.go("profile", steps=4)
    hosted.post("api/conditions", remove=condition)
    profile = driver.result()
    assert (profile["stage"], profile["steps"], profile["note"]) == ("done", 4, "")
    assert (profile["first_step"], pause["reason"], pause["step"]) == (first, "step", first + 4)
    named = {f"{op['name']} {op['detail']}": op["calls"] for op in profile["ops"]}
    assert 4 in [calls for name, calls in named.items() if "tanh" in name.lower()], named
    assert [name for name in named if any(ours in name for ours in OUR_OPS)] == []
    assert profile["files"]
    for file in profile["files"]:
        path = Path(file["path"])
        assert path.is_relative_to(driver.folder / "logs")
        response = hosted.open("api/trace", program=hosted.program["id"], name=file["name"])
        assert response.data == path.read_bytes()
    assert "no file" in hosted.get("api/trace", 404, name=file["path"])["error"]
    # The checks are back.
    assert hosted.go("until", condition=condition)["reason"] == "condition"
    hosted.command("continue")


def other_profilers_come_first(driver):
    hosted = driver.hosted
    for action, folder in (("own profiler", "own"), ("profile", "block")):
        driver.begin()
        assert "already" in hosted.post("api/control", 409, action="profile", steps=1)["error"]
        driver.do(action)
        assert driver.result()["note"] == "The program started a profiler of its own."
        hosted.command("profile", steps=1)
        assert "Another profiler is running" in driver.result()["note"]
        driver.do("leave")
        assert list((driver.folder / folder).rglob("*.*"))
    assert slowest_ops((driver.folder / "block").rglob("*.*"))

    driver.begin()
    hosted.command("stop_profile")
    assert driver.result()["note"] == "It was stopped from the page."
    driver.begin()
    hosted.go("pause")
    assert driver.result()["note"] == "The program paused."
    hosted.command("continue")

    driver.do("graphs off")
    driver.until(lambda program: not program["collects_graphs"], "the program's own switch")


def memory_bounds_a_capture(driver):
    driver.begin()
    driver.do("grow")
    assert driver.result()["note"] == "It was cut short after 256 MB of memory."
    driver.do("shrink")


def a_failure_stops_nothing(driver):
    with moved_aside(driver.folder / "logs"):
        driver.hosted.command("profile", steps=1)
        profile = driver.result()
    assert profile["stage"] == "failed"
    assert "The profiler failed: FileExistsError" in profile["note"]
    step = driver.hosted.program["step"]
    driver.until(lambda program: program["step"] > step, "another step")


@contextlib.contextmanager
def moved_aside(folder):
    moved = folder.rename(folder.with_name("moved"))
    folder.touch()
    yield
    folder.unlink()
    moved.rename(folder)


def the_end_of_the_program_ends_the_capture(driver):
    driver.begin()
    profile = driver.result(driver.end())
    assert (profile["stage"], profile["note"]) == ("done", "The program ended.")
    assert profile["ops"]


def harm_is_noticed(driver, is_replayed):
    hosted = driver.hosted
    driver.begin()
    driver.do("spoil")
    assert hosted.paused()["reason"] == "finding"
    assert driver.result()["note"] == "A finding ended it."
    [finding] = hosted.get("api/findings", program=hosted.program["id"])["findings"]
    if is_replayed:
        assert finding["summary"].lower().startswith("log(-")
    else:
        assert any("Per-op checks were off" in note for note in finding["notes"])
    hosted.command("continue")
    driver.end()
