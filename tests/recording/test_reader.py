import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tb_debugger_plugin import load
from tb_debugger_plugin.messages.events import Value
from tb_debugger_plugin.messages.graph import Graph, SourceFile
from tb_debugger_plugin.recording.framing import FORMAT, Kind, Scan, frame
from tb_debugger_plugin.recording.history import History
from tb_debugger_plugin.recording.reader import Reader
from tests.recording import samples
from tests.recording.samples import begin, record, send_steps, step_end

# Written by the first release. Never write it again: later releases must open it as it is.
FORMAT_1 = Path(__file__).with_name("format_1")
STEPS, FINDINGS = "steps-000000.tbdebug", "findings-000000.tbdebug"
PAYLOADS = st.lists(st.binary(max_size=40) | st.just(b"\xd7TBD" * 9), min_size=1, max_size=8)


def append(file, data):
    with file.open("ab") as output:
        output.write(data)


def payloads(scan):
    return [bytes(payload) for _, payload in scan]


@pytest.mark.parametrize("released", [True, False], ids=["format 1", "this release"])
def test_a_recording_gives_back_what_was_sent(released, tmp_path):
    (recording,) = load(FORMAT_1 if released else record(tmp_path))
    assert (recording.name, recording.framework, recording.rank) == ("train.py", "torch", 0)
    assert (recording.steps, recording.problems) == (10, ())
    assert list(recording.history) == list(map(step_end, range(10)))

    (finding,) = recording.findings
    assert (finding.rule, finding.step) == ("non-finite", 7)
    assert [link.op for link in finding.chain] == ["aten.log", "aten.mean"]
    assert (finding.culprit.file, finding.culprit.line) == ("/project/train.py", 2)
    assert finding.inputs[0][finding.culprit.index] == 0
    np.testing.assert_array_equal(finding.output, samples.LOGARITHMS)
    assert "loss = p.log().mean()" in str(finding)

    by_type = {type(each): each for each in Reader(recording.folder).read()}
    assert by_type[Graph].ops == samples.GRAPH.ops
    assert by_type[SourceFile] == samples.SOURCE
    assert by_type[Value].array == -0.25


def test_recordings_are_found_at_any_depth_once_each_in_start_order(tmp_path):
    record(tmp_path / "a" / "deep" / "down", name="second.py", time=2e15)
    record(tmp_path / "z", name="first.py", time=1e15).rename(tmp_path / "z" / "renamed")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    (tmp_path / "latest").symlink_to(tmp_path / "z")
    assert [each.name for each in load(str(tmp_path))] == ["first.py", "second.py"]


def test_a_missing_logdir_raises_and_an_empty_one_does_not(tmp_path):
    assert load(tmp_path) == []
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "typo")


@given(PAYLOADS, st.data())
def test_a_torn_tail_loses_only_its_last_record(sent, data):
    records = [frame(Kind.MESSAGE, each) for each in sent]
    ends = np.cumsum([len(each) for each in records])
    cut = data.draw(st.integers(0, int(ends[-1])))
    scan = Scan(b"".join(records)[:cut])
    assert payloads(scan) == sent[: (ends <= cut).sum()]
    assert scan.damaged == 0


@given(PAYLOADS, st.data())
def test_damage_loses_only_the_record_that_it_hits(sent, data):
    records = [frame(Kind.MESSAGE, each) for each in sent]
    hit = data.draw(st.integers(0, len(sent) - 1))
    old = records[hit]
    at, removed = data.draw(st.integers(1, len(old) - 1)), data.draw(st.integers(0, 8))
    records[hit] = old[:at] + bytes([old[at] ^ data.draw(st.integers(1, 255))])
    records[hit] += old[at + 1 + removed :]
    scan = Scan(b"".join(records) + frame(Kind.MESSAGE, b"last"))
    assert payloads(scan) == [*sent[:hit], *sent[hit + 1 :], b"last"]
    assert (scan.damaged, scan.newer) == (len(records[hit]), None)


@given(st.data())
def test_any_damage_is_reported_and_invents_nothing(tmp_path_factory, data):
    folder = shutil.copytree(FORMAT_1, tmp_path_factory.mktemp("damage") / "copy")
    file = data.draw(st.sampled_from(sorted(folder.rglob("*.tbdebug"))))
    content = bytearray(file.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    file.write_bytes(content)

    (recording,) = load(folder)
    assert recording.name == "train.py"
    assert file.name in recording.problems[0]
    assert set(recording.history) <= set(map(step_end, range(10)))
    assert len(recording.findings) == 1 or file.name == FINDINGS


@given(st.sampled_from(Kind), st.binary(max_size=100))
def test_a_whole_record_of_nonsense_spoils_nothing_else(tmp_path_factory, kind, payload):
    folder = shutil.copytree(FORMAT_1, tmp_path_factory.mktemp("nonsense") / "copy")
    append(next(folder.rglob(STEPS)), frame(kind, payload))
    (recording,) = load(folder)
    assert (recording.name, len(recording.findings)) == ("train.py", 1)


@given(st.lists(st.integers(1, 300), min_size=1))
def test_a_growing_file_gives_each_step_once(tmp_path_factory, sizes):
    whole, folder = next(FORMAT_1.rglob(STEPS)).read_bytes(), tmp_path_factory.mktemp("growing")
    reader, steps = Reader(folder), []
    for size in [*sizes, len(whole)]:
        append(folder / STEPS, whole[:size])
        whole = whole[size:]
        steps += [end for each in reader.read() if isinstance(each, History) for end in each]
        assert set(reader.problems()) <= {"cut"}
    assert steps == list(map(step_end, range(10)))
    assert reader.problems() == {}


def test_a_reader_follows_a_writer_that_deletes_old_files(tmp_path):
    writer, seen = begin(tmp_path, cap=1), []
    reader = Reader(writer.folder)
    for step in range(0, 6000, 200):
        send_steps(writer, range(step, step + 200))
        writer.flush()
        seen += [end.step for each in reader.read() if isinstance(each, History) for end in each]
    writer.close()
    assert seen == list(range(6000))
    assert list(reader.problems()) == ["dropped"]


def test_a_newer_format_says_to_upgrade(tmp_path):
    (tmp_path / FINDINGS).write_bytes(frame(Kind.PROGRAM, b"?", version=FORMAT + 1) + b"anything")
    ((problem,),) = [each.problems for each in load(tmp_path)]
    assert f"in format {FORMAT + 1}" in problem
    assert "pip install --upgrade" in problem


def test_kinds_and_files_from_a_later_release_are_skipped(tmp_path):
    folder = record(tmp_path)
    # Field 15 is a kind of message that does not exist yet.
    append(folder / FINDINGS, frame(200, b"?") + frame(Kind.MESSAGE, b"\x7a\x00"))
    (folder / "profile-000000.tbdebug").write_bytes(b"?")
    (recording,) = load(tmp_path)
    assert (len(recording.findings), recording.problems) == (1, ())
