import dataclasses
import errno
import math
import shutil
import textwrap
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tb_debugger_plugin import load
from tb_debugger_plugin.messages.events import Content, ProgramEnd, StepEnd, StepStart, Value
from tb_debugger_plugin.messages.findings import Finding
from tb_debugger_plugin.messages.graph import Graph, SourceFile, StepKey, TensorId
from tb_debugger_plugin.recording import writer
from tb_debugger_plugin.recording.folder import Folder
from tb_debugger_plugin.recording.framing import Lost
from tb_debugger_plugin.recording.history import History
from tb_debugger_plugin.recording.layout import Stream
from tb_debugger_plugin.recording.reader import Reader
from tb_debugger_plugin.sizes import MIN_DISK
from tests.recording import samples
from tests.recording.samples import begin, finding, send_steps, step_end
from tests.support.processes import python
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]


def size_of(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


def read(folder, kind):
    return [each for each in Reader(folder).read() if isinstance(each, kind)]


def dropped(folder):
    reader = Reader(folder)
    list(reader.read())
    return reader.dropped


def big_graph(key, ops):
    return Graph(key, tuple(samples.op(f"layer{n}/add", "aten.add") for n in range(ops)))


def watched(step, elements):
    return samples.value(TensorId("w"), np.full(elements, step, np.float32), step)


def run_script(code, logdir):
    code = "import os, sys, pathlib\nfrom tests.recording.samples import *\n" + textwrap.dedent(
        code
    )
    return python("-c", code.replace("LOGDIR", f"pathlib.Path({str(logdir)!r})"), cwd=ROOT)


def test_steps_reach_the_disk_with_no_flush(tmp_path):
    recorder = begin(tmp_path)
    send_steps(recorder, range(5))
    wait_for(lambda: [each.steps for each in load(tmp_path)] == [5], "five steps")
    recorder.close()


def test_a_finding_and_what_it_needs_survive_a_kill(tmp_path):
    code = "w = begin(LOGDIR); send_steps(w, range(7)); w.send(finding(7)); os.kill(os.getpid(), 9)"
    with run_script(code, tmp_path) as program:
        program.finish(status=-9)
    (recording,) = load(tmp_path)
    assert (recording.steps, len(recording.history), len(recording.findings)) == (8, 7, 1)
    assert read(recording.folder, SourceFile) == [samples.SOURCE]
    assert [graph.ops for graph in read(recording.folder, Graph)] == [samples.GRAPH.ops]


def test_a_forked_child_writes_nothing(tmp_path):
    code = """
        w = begin(LOGDIR)
        send_steps(w, range(3))
        if os.fork() == 0:
            send_steps(w, range(50, 60)); w.send(finding(55)); w.close(); sys.exit()
        assert os.wait()[1] == 0
        w.close()
    """
    with run_script(code, tmp_path) as program:
        program.finish()
    (recording,) = load(tmp_path)
    assert ([each.step for each in recording.history], recording.findings) == ([0, 1, 2], ())


def test_no_number_is_confused_with_a_missing_one(tmp_path):
    recorder = begin(tmp_path)
    recorder.send(StepEnd(0, 1.0, None, 0.0, math.inf))
    recorder.send(StepEnd(1, 2.0, math.nan))
    recorder.close()
    history = load(tmp_path)[0].history
    assert history[0] == StepEnd(0, 1.0, None, 0.0, math.inf)
    assert history.column("loss").mask.tolist() == [True, False]
    assert math.isnan(history.column("loss")[1])
    assert history.column("step").tolist() == [0, 1]


def test_evaluation_passes_move_the_position_and_add_no_step(tmp_path):
    recorder, evaluation = begin(tmp_path), StepKey(targets="eval")
    send_steps(recorder, range(4))
    recorder.flush()
    assert read(recorder.folder, StepStart)[-1].key == samples.KEY
    for _ in range(3):
        recorder.send(StepStart(4, evaluation, 2e15))
    recorder.close()
    assert read(recorder.folder, StepStart)[-1] == StepStart(4, evaluation, 2e15)
    assert load(tmp_path)[0].steps == 4


def test_a_growing_graph_keeps_its_latest_version_under_the_cap(tmp_path):
    recorder = begin(tmp_path, cap=MIN_DISK)
    for ops in range(1, 200, 3):
        recorder.send(big_graph(samples.KEY, ops))
        recorder.flush()
        assert size_of(recorder.folder) <= MIN_DISK
    recorder.close()
    assert len(read(recorder.folder, Graph)[-1].ops) == 199
    assert read(recorder.folder, SourceFile) == [samples.SOURCE]
    assert not dropped(recorder.folder)


def test_under_the_cap_the_oldest_go_and_the_finding_stays(tmp_path):
    recorder = begin(tmp_path, cap=MIN_DISK)
    recorder.send(finding(0))
    for step in range(0, 10_000, 100):
        send_steps(recorder, range(step, step + 100))
        recorder.send(watched(step, 500))
        recorder.send(big_graph(StepKey(targets=f"shape {step}"), 20))
        recorder.send(SourceFile(f"/generated/{step}.py", ("x" * 500,)))
        recorder.flush()
    recorder.close()

    (recording,) = load(tmp_path)
    lost, values = dropped(recorder.folder), read(recorder.folder, Value)
    assert MIN_DISK / 2 < size_of(recorder.folder) <= MIN_DISK
    assert list(recording.history) == list(map(step_end, range(lost[Lost.STEPS], 10_000)))
    assert [each.step for each in values] == list(range(lost[Lost.VALUES] * 100, 10_000, 100))
    assert values
    assert f"{lost[Lost.STEPS]:,} steps" in recording.problems[0]
    np.testing.assert_array_equal(recording.findings[0].output, samples.LOGARITHMS)
    assert samples.KEY in [graph.key for graph in read(recorder.folder, Graph)]
    assert samples.SOURCE in read(recorder.folder, SourceFile)
    assert lost[Lost.GRAPHS]


def test_a_finding_too_large_keeps_its_words_and_its_small_arrays(tmp_path):
    recorder = begin(tmp_path, cap=MIN_DISK)
    recorder.send(finding(3, output=np.zeros(100_000, np.float32)))
    recorder.close()
    (recording,) = load(tmp_path)
    assert recording.findings[0].output is None
    np.testing.assert_array_equal(recording.findings[0].inputs[0], samples.PROBABILITIES)
    assert read(recorder.folder, Finding)[0].values[1].content is Content.EVICTED
    assert "1 evidence array." in recording.problems[0]


SIZES = st.integers(0, 17).map(lambda power: 2**power)
ACTIONS = st.tuples(st.sampled_from(["steps", "value", "finding", "graph", "source"]), SIZES)


@settings(max_examples=30)
@given(st.lists(ACTIONS, min_size=10, max_size=60), st.integers(MIN_DISK, 4 * MIN_DISK))
def test_the_cap_always_holds_and_all_that_is_lost_is_counted(tmp_path_factory, actions, cap):
    recorder = begin(tmp_path_factory.mktemp("cap"), cap=cap)
    steps, sent = 0, []
    for number, (action, size) in enumerate(actions):
        if action == "steps":
            send_steps(recorder, range(steps, steps := steps + size // 32))
        elif action == "value":
            recorder.send(watched(number, size))
        elif action == "finding":
            recorder.send(finding(number, np.zeros(size, np.int8)))
        elif action == "graph":
            recorder.send(big_graph(StepKey(str(number % 5)), size // 256))
        else:
            recorder.send(SourceFile(str(number % 5), ("x" * size,)))
        sent.append(action)
        recorder.flush()
        assert size_of(recorder.folder) <= cap
    recorder.send(ProgramEnd(0.0, steps))
    recorder.close()

    folder, lost = recorder.folder, dropped(recorder.folder)
    whole = [value for value in read(folder, Value) if value.array is not None]
    assert len(whole) + lost[Lost.VALUES] == sent.count("value")
    assert len(History.join(read(folder, History))) + lost[Lost.STEPS] == steps
    assert len(read(folder, Finding)) + lost[Lost.FINDINGS] == sent.count("finding")
    assert read(folder, ProgramEnd)
    assert not recorder.failed


def test_a_logdir_that_cannot_be_made_gets_one_warning(tmp_path, capsys):
    (tmp_path / "file").touch()
    samples.record(tmp_path / "file")
    (line,) = capsys.readouterr().err.splitlines()
    assert f"cannot record in {tmp_path / 'file'}: Not a directory" in line


def test_after_a_write_fails_halfway_recording_resumes(tmp_path):
    code = """
        import resource
        w = begin(LOGDIR)
        _, unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, unlimited))
        send_steps(w, range(300)); w.flush()
        resource.setrlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
        send_steps(w, range(300, 310)); w.send(finding(309)); w.close()
    """
    with run_script(code, tmp_path) as program:
        program.finish()
        (warning,) = program.stderr.splitlines()
    assert "File too large" in warning
    (recording,) = load(tmp_path)
    assert list(recording.history[-10:]) == list(map(step_end, range(300, 310)))
    assert len(recording.history) + dropped(recording.folder)[Lost.STEPS] == 310
    assert len(recording.findings) == 1


def test_on_a_full_disk_values_make_way_for_a_finding(tmp_path, monkeypatch):
    recorder, append = begin(tmp_path), Folder.append
    recorder.send(watched(0, 1000))
    recorder.flush()

    def append_if_there_is_room(folder, *arguments, **options):
        if folder.size(Stream.VALUES):
            raise OSError(errno.ENOSPC, "No space left on device")
        append(folder, *arguments, **options)

    monkeypatch.setattr(Folder, "append", append_if_there_is_room)
    recorder.send(finding(1))
    recorder.close()
    assert len(load(tmp_path)[0].findings) == 1
    assert dropped(recorder.folder) == {Lost.VALUES: 1}


def test_a_stalled_disk_holds_the_program_once_and_the_queue_is_bounded(
    tmp_path, monkeypatch, capsys
):
    answering, stalled, create = threading.Event(), threading.Event(), Folder.create
    monkeypatch.setattr(writer, "_PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(writer, "_MAX_QUEUED", 100)
    monkeypatch.setattr(Folder, "create", lambda f: (stalled.set(), answering.wait(), create(f)))
    recorder = writer.Writer(tmp_path, samples.start(), MIN_DISK)
    assert stalled.wait(60)
    send_steps(recorder, range(1000))
    recorder.send(finding(999))
    recorder.close()
    assert capsys.readouterr().err.count("has not answered") == 1

    answering.set()
    wait_for(lambda: recorder.folder.exists() and dropped(recorder.folder), "the queue to drain")
    wait_for(lambda: load(tmp_path)[0].findings, "the finding")
    assert (len(load(tmp_path)[0].history), dropped(recorder.folder)[Lost.STEPS]) == (50, 950)


def test_a_script_that_clears_its_logdir_is_recorded_from_then_on(tmp_path, capsys):
    recorder = begin(tmp_path / "logs")
    send_steps(recorder, range(3))
    recorder.flush()
    shutil.rmtree(tmp_path / "logs")
    recorder.send(finding(3))
    recorder.close()
    assert [each.name for each in load(tmp_path) if each.findings] == ["train.py"]
    assert read(recorder.folder, SourceFile) == [samples.SOURCE]
    assert capsys.readouterr().err == ""
    [problem] = load(tmp_path)[0].problems
    assert problem == "Lost when the logdir was deleted during the run: 3 steps."


@pytest.mark.parametrize("bad", [StepEnd(0, 0.0, "high"), dataclasses.replace(finding(0), step="")])
def test_a_message_that_cannot_be_written_costs_only_itself(bad, tmp_path, capsys):
    recorder = begin(tmp_path)
    recorder.send(bad)
    recorder.send(finding(1))
    recorder.close()
    assert [each.step for each in load(tmp_path)[0].findings] == [1]
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_no_thread_outlives_the_writer(tmp_path):
    """One that frees a framework's tensor as Python ends aborts the program."""
    before = set(threading.enumerate())
    recording = begin(tmp_path)
    send_steps(recording, range(3))
    recording.close()
    assert set(threading.enumerate()) <= before
