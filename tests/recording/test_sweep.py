from hypothesis import given
from hypothesis import strategies as st

from tb_debugger_plugin import load
from tb_debugger_plugin.messages.events import Value
from tb_debugger_plugin.messages.graph import Graph, TensorId
from tb_debugger_plugin.recording.framing import FORMAT, MARKER, Kind, Scan, frame
from tb_debugger_plugin.recording.history import ROW_SIZE, History
from tb_debugger_plugin.recording.layout import Stream
from tb_debugger_plugin.recording.reader import Reader
from tb_debugger_plugin.recording.sweep import SIZES, Sweep
from tests.recording.samples import LOGARITHMS, begin, record, send_steps, step_end, value

ROWS = st.binary(min_size=ROW_SIZE, max_size=ROW_SIZE)
RECORDS = st.lists(
    st.builds(frame, st.sampled_from([*Kind, 200]), st.binary(max_size=20))
    | st.builds(frame, st.just(Kind.STEPS), st.lists(ROWS, max_size=3).map(b"".join)),
    max_size=10,
)
ODD = st.sampled_from(
    [b"?", MARKER, frame(Kind.MESSAGE, frame(Kind.MESSAGE, b"?")), frame(1, b"", FORMAT + 1)]
)


def check_against_a_scan(data):
    sweep, scan = Sweep(data), Scan(data)
    swept, rest = Scan(data[: sweep.end]), Scan(data[sweep.end :])
    records = [(kind, bytes(payload)) for kind, payload in swept]
    assert [*records, *rest] == list(scan)
    assert (swept.end, swept.damaged) == (sweep.end, 0)
    assert (sweep.end + rest.end, rest.damaged, rest.newer) == (scan.end, scan.damaged, scan.newer)

    rows, others = b"", []
    for i, (kind, payload) in enumerate(records):
        if kind == Kind.STEPS and len(payload) % ROW_SIZE == 0:
            rows += payload
        elif kind != Kind.POSITION or Kind.POSITION not in dict(records[i + 1 :]):
            others.append((kind, payload))
    assert sweep.rows() == rows
    assert list(sweep.others(with_messages=True)) == others
    assert list(sweep.others(False)) == [each for each in others if each[0] != Kind.MESSAGE]
    return sweep


@given(RECORDS, ODD, RECORDS, st.data())
def test_a_sweep_agrees_with_a_scan(first, odd, second, data):
    whole = b"".join(first)
    assert check_against_a_scan(whole).end == len(whole) or whole.count(MARKER) > len(first)
    check_against_a_scan(whole + odd + b"".join(second))
    if whole:
        at = data.draw(st.integers(0, len(whole) - 1))
        check_against_a_scan(whole[:at])
        check_against_a_scan(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])


def slow_steps(logdir, count, **options):
    writer = begin(logdir, **options)
    for step in range(count):
        send_steps(writer, [step])
        writer.flush()
    writer.close()
    return writer.folder


def test_damage_in_a_swept_file_loses_one_step(tmp_path):
    file = slow_steps(tmp_path, 200) / "steps-000000.tbdebug"
    content = bytearray(file.read_bytes())
    assert len(content) in SIZES
    content[content.rindex(MARKER) - 1] ^= 1
    file.write_bytes(content)
    (recording,) = load(tmp_path)
    assert list(recording.history) == [*map(step_end, range(198)), step_end(199)]
    assert "damaged bytes in steps-000000" in recording.problems[0]


def test_only_the_files_that_hold_the_latest_steps_are_read(tmp_path):
    folder = slow_steps(tmp_path, 200, cap=1)
    for size, least, most in ((3_000, 45, 100), (1 << 20, 200, 200)):
        reader = Reader(folder, step_bytes=size)
        steps = [end.step for each in reader.read() if isinstance(each, History) for end in each]
        assert least <= len(steps) <= most
        assert steps == list(range(200 - len(steps), 200))
        assert reader.skipped_steps == (len(steps) < 200)


def test_many_values_wait_and_then_come_in_order(tmp_path):
    writer = begin(tmp_path, cap=1 << 19)
    for step in range(400):
        writer.send(value(TensorId("x"), LOGARITHMS, step))
    writer.close()
    reader = Reader(writer.folder)
    assert not any(isinstance(each, Value) for each in reader.read(value_bytes=1_000))
    turns = []
    while reader.is_behind:
        turns.append([each.step for each in reader.read_behind()])
    assert len(turns) > 1
    assert [step for turn in turns for step in turn] == list(range(400))
    assert (list(reader.read()), reader.problems()) == ([], {})

    file = writer.folder / "values-000000.tbdebug"
    file.write_bytes(file.read_bytes().replace(b"float32", b"float33", 1))
    reader = Reader(writer.folder, [Stream.VALUES])
    assert list(reader.read(unwanted=[Stream.VALUES])) == []
    assert file.name in reader.problems()["damage"]


def test_ranks_share_a_graph(tmp_path):
    readers = [Reader(record(tmp_path, rank=rank)) for rank in range(2)]
    first, second = (each for one in readers for each in one.read() if isinstance(each, Graph))
    assert first is second


def test_a_file_that_shrinks_is_read_afresh(tmp_path):
    file = record(tmp_path) / "findings-000000.tbdebug"
    reader, whole = Reader(file.parent, [Stream.FINDINGS]), file.read_bytes()
    for size, messages, topics in (
        (None, 2, []),
        (-1, 1, ["cut"]),
        (0, 0, ["empty"]),
        (None, 2, []),
    ):
        file.write_bytes(whole[:size])
        assert (len(list(reader.read())), list(reader.problems())) == (messages, topics)
