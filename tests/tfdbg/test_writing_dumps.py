"""`--debugger_dump_dir`."""

import os
import shutil

import numpy as np

from tb_debugger_plugin import load
from tests.support.plugin import CPU, Hosted
from tests.support.stock_events import graph, metadata, send, value
from tests.support.waiting import wait_for


def dumping(folder, *flags, **options):
    port = "--debugger_data_server_grpc_port", 0
    return Hosted(*port, "--debugger_dump_dir", folder, *flags, **options)


def files_under(folder):
    return [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]


def test_tensorflow_reads_our_dump_as_it_reads_its_own(stock, tmp_path):
    stock("train", "file", tmp_path / "theirs")
    with dumping(tmp_path / "ours") as hosted:
        stock("train", "DebugIdentity", f"localhost:{hosted.port}")
        ours, theirs = (
            [stock("read_dump", run) for run in sorted((tmp_path / name).glob("run_*"))]
            for name in ("ours", "theirs")
        )
    assert len(ours) == 5
    np.testing.assert_equal(ours, theirs)
    np.testing.assert_allclose(ours[1]["values"]["layer/log"], [np.log([1, 4, 9])], rtol=1e-6)
    assert ours[1]["devices"] == [CPU]
    assert len(list(tmp_path.glob("ours/run_*/_tfdbg_device_*/layer/log_0_DebugIdentity_*"))) == 4
    np.testing.assert_equal(stock("read_dump", tmp_path / "ours"), ours[-1])


def test_awkward_names_and_values_from_tensorflow(stock, tmp_path):
    folder = tmp_path / "a" / "b" / "dump"
    with dumping(folder) as hosted:
        stock("awkward", "DebugIdentity", f"localhost:{hosted.port}")
        assert hosted.program["notices"] == []
    assert files_under(tmp_path) == files_under(folder)
    values = stock("read_dump", folder)["values"]
    names = "a", "a/b", ".%2E/.%2E/.%2E/.%2E/out", "c/%2E/d", "e/%/f", "g/%_tfdbg_graph"
    assert [values[name] for name in names] == [[[n]] for n in (3, 4, 5, 6, 7, 9)]
    assert [each for name, each in values.items() if name.startswith("long")].count([[8]]) == 1
    assert values["large"] == [[2.0 * n for n in range(1_499_996, 1_500_000)]]
    assert values["words"] == [["2.0", "2.0"]]
    assert [[4], [8], [16]] in values.values()


def test_no_name_leads_outside(tmp_path):
    folder, outside = tmp_path / "a" / "b" / "dump", tmp_path / "outside"
    outside.mkdir()
    names = ["..", "../../../x", f"{outside}/x", "a\0b", "..\\..\\x", "é" * 300, "a/" * 3000 + "b"]
    events = [value(name, 1) for name in names] + [value("x", 1, device) for device in names]
    events.append(value("x", 1, debug_op="/../../../../x"))
    twin = value("n", 1)
    events += [twin, twin, value(f"n_0_DebugIdentity_{twin.wall_time:.0f}/m", 1)]
    with dumping(folder) as hosted:
        send(hosted.port, [metadata(0), *events])
        assert files_under(tmp_path) == files_under(folder)
        assert len(files_under(folder)) == len(events) + 2

        def with_a_link_planted():
            yield from (metadata(1), value("scope/first", 1))
            [first] = wait_for(lambda: list(folder.glob("run_*_1/*/scope/*")), "the first value")
            shutil.rmtree(first.parent)
            first.parent.symlink_to(outside)
            yield value("scope/second", 1)

        send(hosted.port, with_a_link_planted())
        assert list(outside.iterdir()) == []
        assert "is a link" in hosted.program["notices"][-1]


def test_the_cap_drops_the_oldest_steps_and_only_ours(tmp_path):
    (tmp_path / "run_1_0").mkdir()
    (tmp_path / "run_1_0" / "notes").write_text("mine")
    for _ in range(2):
        with dumping(tmp_path, "--debugger_dump_size", "256KB") as hosted:
            for step in range(10):
                opening = [graph(("x", "_Arg"))] * (step == 0)
                send(hosted.port, [*opening, metadata(step), value("x", np.ones(10_000))])
            send(hosted.port, [metadata(10), value("x", np.ones(100_000))])
            [notice] = hosted.program["notices"]
    assert sum(os.lstat(path).st_size for path in tmp_path.glob("run_*/**/*")) <= 256 << 10
    assert (tmp_path / "run_1_0" / "notes").read_text() == "mine"
    steps = sorted(int(path.name.rpartition("_")[2]) for path in tmp_path.glob("run_??*_*"))
    assert steps == [7, 8, 9, 10]
    assert "11 old steps and 1 value" in notice
    [recording] = load(tmp_path)
    assert recording.problems == (notice,)


def test_a_live_program_is_dumped_and_shown_once(tmp_path):
    flags = "--debugger_port", 0, "--debugger_dump_dir", tmp_path / "dump"
    with Hosted(*flags, logdir=tmp_path) as hosted:

        def step():
            yield from (graph(("x", "_Arg"), ("log", "Log")), metadata(0))
            hosted.paused()
            hosted.command("continue")
            yield from (value("x", [1, 2]), value("log", np.log([1, 2])))

        send(hosted.port, step())
        with dumping(tmp_path / "dump") as other:
            send(other.port, [metadata(0), value("x", 1)])
        [link] = (tmp_path / "dump").glob("_tfdbg_core_*")
        assert link.resolve().parent == max((tmp_path / "dump").glob("run_*"))

        def names():
            return [each["name"] for each in hosted.get("api/state")["programs"]]

        # The search that finds the other server's step finds this one's too.
        wait_for(lambda: len(names()) > 1, "the other server's dump")
        assert names() == ["TensorFlow session", "tfdbg dump in dump"]
    assert [each.steps for each in load(tmp_path)] == [1, 1]
