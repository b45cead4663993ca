"""Whole recordings, harmed at random, as `load`, `report` and the page open them."""

import contextlib
import io
import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tb_debugger_plugin import load
from tb_debugger_plugin.cli import main
from tb_debugger_plugin.recording.framing import FORMAT, Kind, Scan, frame
from tb_debugger_plugin.recording.history import History
from tests.recording.samples import begin, finding, record, send_steps, step_end
from tests.support.plugin import Hosted
from tests.support.waiting import wait_for

STEPS, FINDINGS = "steps-000000.tbdebug", "findings-000000.tbdebug"
FAULTY_STEPS = (40, 150, 299)
HARMS = {
    "cut": lambda data, at, _: data[:at],
    "flipped": lambda data, at, _: data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :],
    "zeroed": lambda data, at, size: data[:at] + bytes(size) + data[at + size :],
    "shortened": lambda data, at, size: data[:at] + data[at + size :],
    "padded": lambda data, at, size: data[:at] + b"\xd7TBD" * size + data[at:],
}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    writer = begin(tmp_path_factory.mktemp("whole"))
    for step in range(300):
        send_steps(writer, [step])
        if step in FAULTY_STEPS:
            writer.send(finding(step))
        elif step % 7 == 0:
            writer.flush()
    writer.close()
    return writer.folder


def records(file):
    """Each as (kind, payload, all of its bytes)."""
    return [(kind, bytes(data), frame(kind, bytes(data))) for kind, data in Scan(file.read_bytes())]


def report(folder, *flags):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(["report", str(folder), *flags]) == 0
    return output.getvalue()


@settings(max_examples=150)
@given(st.data())
def test_exactly_the_records_that_are_whole_open(whole, tmp_path_factory, data):
    folder = shutil.copytree(whole, tmp_path_factory.mktemp("harmed") / "copy")
    for _ in range(data.draw(st.integers(1, 3))):
        file = folder / data.draw(st.sampled_from([STEPS, FINDINGS]))
        if content := file.read_bytes():
            harm = HARMS[data.draw(st.sampled_from(sorted(HARMS)))]
            at, size = data.draw(st.integers(0, len(content) - 1)), data.draw(st.integers(1, 600))
            file.write_bytes(harm(content, at, size))

    steps, findings = (folder / STEPS).read_bytes(), (folder / FINDINGS).read_bytes()
    rows = [
        each for kind, each, raw in records(whole / STEPS) if kind == Kind.STEPS and raw in steps
    ]
    _, *sent = records(whole / FINDINGS)
    kept = [step for step, (*_, raw) in zip(FAULTY_STEPS, sent, strict=True) if raw in findings]

    (recording,) = load(folder)
    assert list(recording.history) == list(History(b"".join(rows)))
    assert [each.step for each in recording.findings] == kept
    for name, content in ((STEPS, steps), (FINDINGS, findings)):
        # A file that ends between two records looks like one that has yet to grow.
        left = b"".join(raw for *_, raw in records(whole / name) if raw in content)
        assert (name in " ".join(recording.problems)) == (content != left or not content)


def test_load_report_and_the_page_say_the_same(tmp_path):
    def harm(name, file, change):
        path = record(tmp_path, name=name, time=1e15 + len(list(tmp_path.iterdir()))) / file
        path.write_bytes(change(path.read_bytes()))

    harm("cut", STEPS, lambda data: data[:-5])
    harm("emptied", FINDINGS, lambda data: b"")
    harm("corrupt", STEPS, lambda data: HARMS["flipped"](data, 20, 1))
    harm("newer", STEPS, lambda data: data + frame(Kind.STEPS, b"?", FORMAT + 1))
    expected = {
        "cut": (f"{STEPS} is not whole", 1),
        "emptied": (FINDINGS, 0),
        "corrupt": (f"damaged bytes in {STEPS}", 1),
        "newer": (f"in format {FORMAT + 1}", 1),
    }
    text, programs = report(tmp_path), json.loads(report(tmp_path, "--json"))["programs"]
    with Hosted(logdir=tmp_path) as hosted:

        def shown():
            found = [each for each in hosted.get("api/state")["programs"] if each["notices"]]
            return len(found) == len(expected) and found

        pages = wait_for(shown, "a notice for each")
    for recording, program, page in zip(load(tmp_path), programs, pages, strict=True):
        (problem,), (words, findings) = recording.problems, expected[recording.name]
        assert words in problem
        assert problem in text
        assert program["problems"] == page["notices"] == [problem]
        assert len(recording.findings) == len(program["findings"]) == findings
        assert len(page["findings"]) == findings
        assert list(recording.history[:7]) == list(map(step_end, range(7)))
