"""The replay engine on a made-up device and host, where an element stands for 16 MB."""

import weakref
from unittest import mock

import numpy as np
import pytest

from tb_debugger_plugin.diagnosis.nonfinite import explain
from tb_debugger_plugin.diagnosis.roles import Role
from tb_debugger_plugin.probes.replay import host_memory
from tb_debugger_plugin.probes.replay.checking import focus
from tb_debugger_plugin.probes.replay.framework import HOST, NO_ROOM_TO_KEEP, NO_ROOM_TO_RUN, Usage
from tb_debugger_plugin.probes.support.options import Options
from tests.unit.numpy_probe import Compiled, NumpyProbe

MB, GB = 1 << 20, 1 << 30
ROOMY, FULL = Usage(16 * GB, GB, 2 * GB), Usage(16 * GB, 16 * GB, 16 * GB)
# A step fills it, and between steps there is room.
NEARLY_FULL = Usage(16 * GB, 8 * GB, 15 * GB)
GOOD, BAD, SPIKE = np.float32(1), np.float32(-4), np.float32(1e6)
OOM = RuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 32 bytes.")


class Machine:
    """Only vectors take room, so a batch that is a number takes none."""

    def __init__(self, probe):
        self.probe = probe
        self.home, self.device, self.host = "gpu", ROOMY, ROOMY
        self.copies = []
        tensors = probe.tensors
        tensors.footprint, tensors.usage = self._footprint, lambda _: self.device
        tensors.copies = lambda arrays: [self._copy(each, self.home) for each in arrays]
        tensors.to_host = lambda array: self._copy(array, HOST)

    def alive(self):
        """Where our copies are."""
        return [place for place, copy in self.copies if copy() is not None]

    def _copy(self, array, place):
        copy = array.copy()
        self.copies.append((place, weakref.ref(copy)))
        return copy

    def _footprint(self, array):
        place = next((place for place, copy in self.copies if copy() is array), self.home)
        return {place: array.size * 16 * MB * bool(array.ndim)}

    def train(self, step, batches, donated=(0,), w=None):
        w = np.float32([1, 1]) if w is None else w
        for g in batches:
            w, _ = self.probe.call(step, w, g, donated=donated)
        return w


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(NumpyProbe(Options(tmp_path)))
    monkeypatch.setattr(host_memory, "usage", lambda: machine.host)
    yield machine
    machine.probe.close()
    machine.probe.reporter.disconnect()


@pytest.fixture
def step():
    """A negative `g` spoils the weights."""
    lines = [("loss", "sum", "g"), ("root", "sqrt", "g"), ("w", "add", "w", "root")]
    arguments = {"w": Role.PARAMETER, "g": Role.BATCH}
    return Compiled(arguments, lines, {"w": Role.PARAMETER, "loss": Role.LOSS})


def culprits(machine):
    return [(each.step, each.culprit.op.name) for each in machine.probe.findings]


def why_no_op(machine):
    [finding] = machine.probe.findings
    return finding.notes[0].removeprefix("The step could not be replayed, because ").rstrip(".")


def fail(*_):
    raise OOM.with_traceback(None)


@pytest.mark.parametrize(("device", "place"), [(ROOMY, "gpu"), (NEARLY_FULL, HOST), (None, HOST)])
def test_consumed_state_is_copied_on_the_device_only_beside_the_programs_peak(
    machine, step, device, place
):
    machine.device = device
    w = machine.train(step, [GOOD])
    assert [each for each, _ in machine.copies] == [HOST], "no step has shown its peak yet"
    assert machine.train(step, [GOOD, BAD, GOOD], w=w).shape == (2,)
    assert machine.alive() == [place]
    assert culprits(machine) == [(2, "sqrt_2")]


@pytest.mark.parametrize(("device", "copies"), [(ROOMY, []), (NEARLY_FULL, [HOST])])
def test_state_that_the_program_has_dropped_leaves_a_full_device(machine, step, device, copies):
    machine.device = device
    w = machine.train(step, [GOOD], donated=())
    kept = weakref.ref(w)
    for g in (GOOD, BAD, GOOD):
        w = machine.train(step, [g], donated=(), w=w)
    assert (machine.alive(), kept() is None) == (copies, bool(copies))
    assert culprits(machine) == [(2, "sqrt_2")]


def test_what_the_program_holds_anyway_is_never_copied(machine, step):
    machine.device, frozen = NEARLY_FULL, np.float32([1, 1])
    first = machine.train(step, [frozen], donated=())
    machine.train(step, [frozen] * 4, donated=(), w=first)
    assert machine.copies == []


def test_dropped_batches_leave_a_full_device(machine, step):
    machine.device = NEARLY_FULL
    machine.train(step, (np.float32([1, g]) for g in (1, 1, -4, 1, 1)), donated=())
    assert machine.alive() == [HOST] * 4, "the state, and each batch but the first and the last"
    assert culprits(machine) == [(2, "sqrt_2")]


def test_nothing_is_kept_through_a_new_functions_first_call(machine, step):
    w = machine.train(step, [GOOD] * 3)
    assert machine.alive() == ["gpu"]
    machine.probe.call(Compiled({"w": Role.PARAMETER}, [("y", "log", "w")], {"y": Role.OUTPUT}), w)
    assert machine.alive() == []


def test_the_host_has_one_copy_at_a_time_though_checks_lag(machine, step):
    machine.home, machine.probe.tensors.is_busy = HOST, True
    w = None
    for _ in range(4):
        w = machine.train(step, [GOOD], w=w)
        machine.probe.engine.calls.close_window()
        assert machine.alive() == [HOST]


@pytest.mark.parametrize("before", [[GOOD] * 3, [*[GOOD] * 30, SPIKE, GOOD]], ids=["calm", "spike"])
def test_a_diagnosis_has_two_states_at_a_time_and_leaves_none(machine, step, before):
    machine.probe.tensors.is_busy = True
    machine.train(step, [*before, BAD, GOOD])
    made, counts = [], []

    def rerun(arguments):
        results = step.call(arguments)
        made.append(weakref.ref(results[0]))
        counts.append(len(machine.alive()) + sum(each() is not None for each in made))
        return results

    step.rerun = rerun
    assert culprits(machine) == [(len(before), "sqrt_2")]
    assert [each.rule for each in machine.probe.warnings] == ["loss-spike"] * (SPIKE in before)
    assert counts == [2] * len(before), "each step but the first is run again once"
    assert not machine.alive()
    assert not any(each() is not None for each in made)


@pytest.mark.parametrize("loss_of", ["g", "root"])
def test_what_a_replay_made_beside_the_trail_is_gone_before_the_next_replay(machine, loss_of):
    lines = [("v", "log", "g"), ("root", "sqrt", "g"), ("loss", "sum", loss_of)]
    state = {"w": Role.PARAMETER, "v": Role.OPTIMIZER}
    step = Compiled(
        state | {"g": Role.BATCH}, [*lines, ("w", "add", "w", "root")], state | {"loss": Role.LOSS}
    )
    replay, made, alive = step.replay, [], []

    def spied(arguments, observer, place):
        def op(site, operands, outputs):
            results = type(observer).op(observer, site, operands, outputs)
            if site.function == "log":
                copies = [results[0].write.snapshot.array] if results[0].write else []
                made.extend(map(weakref.ref, [*outputs, *copies]))
            return results

        alive.append(sum(each() is not None for each in made))
        observer.op = op
        return replay(arguments, observer, place)

    step.replay = spied
    w = v = np.float32([1, 1])
    for g in (1, 1, -4):
        w, v, _ = machine.probe.call(step, w, v, np.float32([1, g]))
    assert culprits(machine) == [(2, "sqrt_2")]
    assert alive[:2] == [0, 0]


def ruin_all(machine, count):
    """A negative `g` spoils each of this many weights, by ops of its own."""
    state = {f"w{i}": Role.PARAMETER for i in range(count)}
    lines = [x for w in reversed(state) for x in [("r", "sqrt", "g"), (w, "add", w, "r")]]
    step = Compiled(
        state | {"g": Role.BATCH}, [("loss", "sum", "g"), *lines], state | {"loss": Role.LOSS}
    )
    weights = [np.float32([1, 1]) for _ in state]
    for g in (1, 1, -4):
        *weights, _ = machine.probe.call(step, *weights, np.float32([1, g]))


@pytest.mark.parametrize(("first_bytes", "most"), [(1 << 20, 30), (24, 8)])
def test_where_copies_take_much_only_those_behind_the_harm_are_made(
    machine, monkeypatch, first_bytes, most
):
    monkeypatch.setattr(focus, "FIRST_BYTES", first_bytes)
    copies = []
    machine.probe.tensors.view = lambda array: copies.append(array) or array.copy()
    ruin_all(machine, 10)
    [finding] = machine.probe.findings
    assert (finding.summary, finding.notes) == ("sqrt(-4.0) = NaN at [1]", ())
    assert [each.op.name for each in finding.chain] == ["sqrt_20", "add_21"]
    assert all(each.array is not None for each in finding.values)
    assert len(copies) <= most
    assert (len(copies) > 20) == (most > 20), "a small step keeps all, and is replayed once"


def test_a_finding_says_what_it_lacks_for_want_of_room(machine, step):
    """The replay's own tensors take no room, and a copy of one takes too much."""
    machine.probe.tensors.footprint = lambda array: {}
    machine.probe.tensors.size = lambda array: array.size * 50 * MB
    machine.host = FULL
    machine.train(step, [np.float32([1, g]) for g in (1, 1, -4)], donated=())
    [finding] = machine.probe.findings
    assert (finding.culprit.op.name, finding.summary) == ("sqrt_2", "sqrt(x) = NaN")
    assert finding.notes == (
        "There was not enough free memory to keep all its values, "
        "or for all the work on its batch and its script.",
    )


@pytest.mark.parametrize("host", [ROOMY, FULL])
def test_on_a_full_host_no_work_begins_on_the_culprits_large_arrays(machine, monkeypatch, host):
    monkeypatch.setattr(explain, "cure_for", lambda case: "A cure.")
    lines = [("loss", "sum", "g"), ("log", "log", "g"), ("w", "add", "w", "log")]
    ports = {"w": Role.PARAMETER}
    step = Compiled(ports | {"g": Role.BATCH}, lines, ports | {"loss": Role.LOSS})
    machine.probe.tensors.footprint = lambda array: {}
    contexts, scripts = machine.probe.engine.contexts, []
    of = contexts.of

    def fill_and_go_on(trail):
        machine.host = host
        return of(trail)

    contexts.of, contexts.dialect = fill_and_go_on, mock.Mock(compiled="")
    contexts.dialect.spell = scripts.append
    ones = np.ones((2, 1 << 19), np.float32)
    machine.train(step, [ones, ones * 0], donated=(), w=ones)
    [finding] = machine.probe.findings
    assert finding.summary == "log(0.0) = -inf at [0, 0]"
    assert bool(scripts) == bool(finding.cure) == (host is ROOMY)
    assert any("or to look for a cure" in each for each in finding.notes) == (host is FULL)


@pytest.mark.parametrize("home", ["gpu", HOST])
@pytest.mark.parametrize("donated", [(), (0,)])
def test_with_no_room_anywhere_nothing_is_kept_and_the_finding_says_so(
    machine, step, home, donated
):
    machine.home, machine.device, machine.host = home, NEARLY_FULL, FULL
    machine.train(step, [GOOD, GOOD, BAD, GOOD], donated)
    assert machine.copies == []
    assert why_no_op(machine) == NO_ROOM_TO_KEEP
    assert machine.probe.findings[0].harm == "Parameter w became NaN."


def test_state_that_starts_at_infinity_is_no_harm_though_it_was_not_kept(machine, step):
    machine.device = machine.host = FULL
    machine.train(step, [GOOD] * 3, w=np.float32([np.inf, 1]))
    assert culprits(machine) == []


def test_a_copy_that_runs_out_of_memory_goes_to_the_host(machine, step):
    machine.probe.tensors.copies = fail
    machine.train(step, [GOOD, GOOD, BAD])
    assert culprits(machine) == [(2, "sqrt_2")]


def test_a_copy_that_fails_on_the_host_too_is_given_up(machine, step):
    machine.probe.tensors.copies = machine.probe.tensors.to_host = fail
    machine.train(step, [GOOD, GOOD, BAD])
    assert why_no_op(machine) == NO_ROOM_TO_KEEP


@pytest.mark.parametrize("home", ["gpu", HOST])
def test_a_replay_is_not_begun_without_room(machine, step, home):
    machine.home = home
    machine.train(step, [GOOD, GOOD, BAD])
    machine.device = machine.host = FULL
    assert (why_no_op(machine), step.replays) == (NO_ROOM_TO_RUN, 0)


def test_a_replay_stops_when_the_host_fills_up(machine, step):
    machine.home, replay = HOST, step.replay

    def fill_and_replay(*arguments):
        machine.host = FULL
        return replay(*arguments)

    step.replay = fill_and_replay
    machine.train(step, [GOOD, GOOD, BAD])
    assert why_no_op(machine) == NO_ROOM_TO_RUN


def test_a_replay_that_runs_out_of_memory_says_so(machine, step):
    step.replay = fail
    machine.train(step, [GOOD, GOOD, BAD])
    assert why_no_op(machine) == NO_ROOM_TO_RUN


@pytest.mark.parametrize("result", [Role.OUTPUT, Role.GRADIENT])
def test_an_output_or_a_gradient_that_cannot_be_replayed_says_why(machine, result):
    results = {"y": result} | ({"loss": Role.LOSS} if result is Role.GRADIENT else {})
    function = Compiled({"x": Role.BATCH}, [("loss", "sum", "x"), ("y", "log", "x")], results)
    machine.device = FULL
    machine.probe.call(function, np.float32([1, -1]))
    machine.probe.close()
    assert why_no_op(machine) == NO_ROOM_TO_RUN


V2 = {
    "proc/self/cgroup": "0::/job/task\n",
    "sys/fs/cgroup/job/task/memory.max": "max\n",
    "sys/fs/cgroup/job/memory.max": f"{900 * MB}\n",
    "sys/fs/cgroup/job/memory.current": f"{700 * MB}\n",
    "sys/fs/cgroup/job/memory.stat": f"anon 1\ninactive_file {60 * MB}\nactive_file {40 * MB}\n",
}
# As in a container, which is told the host's name for the group that it sees at the top.
V1 = {
    "proc/self/cgroup": "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{900 * MB}\n",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": f"{700 * MB}\n",
    "sys/fs/cgroup/memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {50 * MB}\n",
}


@pytest.mark.parametrize(("files", "free"), [({}, 1024), (V2, 300), (V1, 250)])
def test_the_hosts_room_is_the_least_of_the_machines_and_the_containers(tmp_path, files, free):
    assert host_memory.usage(tmp_path) is None
    files = files | {
        "proc/meminfo": "MemTotal:  9999999 kB\nMemAvailable:  1048576 kB\n",
        "proc/self/status": "VmHWM:\t  204800 kB\nVmRSS:\t  102400 kB\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert host_memory.usage(tmp_path) == Usage((100 + free) * MB, 100 * MB, 200 * MB)
