"""The joining of a stock client's chunks, and of a probe's pieces."""

import contextlib
import random
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tb_debugger_plugin.probes.link.batches import BATCH_BYTES, batches
from tb_debugger_plugin.server.allowance import Allowance
from tb_debugger_plugin.server.probe.pieces import Pieces
from tb_debugger_plugin.server.tfdbg.chunks import MAX_PENDING_ITEMS, Assembler, ChunkError
from tb_debugger_plugin.wire import probe_pb2 as pb

ARRIVALS = st.lists(st.integers(0, 3), max_size=30)
# On either side of each boundary between pieces.
SIZES = st.builds(
    lambda n, more: max(n * BATCH_BYTES + more, 1), st.integers(0, 3), st.integers(-6, 6)
)


def chunks_of(arrivals):
    """(key, index, count) for each, where the chunks of one key make one item."""
    return [(key, arrivals[:at].count(key), arrivals.count(key)) for at, key in enumerate(arrivals)]


def is_unused(allowance):
    return allowance.take(allowance.size) and not allowance.take(1)


@given(ARRIVALS)
def test_interleaved_items_come_out_whole(arrivals):
    assembler, sent, whole = Assembler(allowance := Allowance()), {}, {}
    for position, place in enumerate(chunks_of(arrivals)):
        if result := assembler.add(*place, position, 1):
            whole[place[0]] = result
        sent.setdefault(place[0], []).append(position)
    assert whole == sent
    assert is_unused(allowance)


@given(ARRIVALS.filter(bool), st.data())
def test_a_lost_chunk_costs_only_its_item_and_is_told_of_once(arrivals, data):
    places = chunks_of(arrivals)
    key, index, count = places.pop(data.draw(st.integers(0, len(places) - 1)))
    assembler, whole, refused = Assembler(Allowance()), set(), []
    for place in places:
        try:
            whole |= {place[0]} if assembler.add(*place, "chunk", 1) else set()
        except ChunkError:
            refused.append(place[0])
    assert whole == set(arrivals) - {key}
    assert refused == [key] * (index < count - 1)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 1), st.integers(-1, 2), st.integers(0, 3)), max_size=20))
def test_chunks_in_any_order_give_only_whole_items_and_leak_no_room(places):
    assembler = Assembler(allowance := Allowance(3))
    for key, index, count in places:
        with contextlib.suppress(ChunkError):
            whole = assembler.add(key, index, count, (key, index, count), 1)
            assert whole in (None, [(key, each, count) for each in range(count)])
    assembler.close()
    assert is_unused(allowance)


def test_streams_share_their_room_and_an_item_past_it_frees_its_part():
    allowance = Allowance(10)
    one, other = Assembler(allowance), Assembler(allowance)
    one.add("first", 0, 2, "a", 4)
    other.add("second", 0, 3, "b", 4)
    with pytest.raises(ChunkError, match="past the limit"):
        other.add("second", 1, 3, "c", 4)
    assert other.add("in one chunk", 0, 1, "d", 100) == ["d"]
    assert one.add("first", 1, 2, "e", 6) == ["a", "e"]


def test_items_that_never_end_are_bounded_in_number():
    assembler = Assembler(Allowance())
    for key in range(MAX_PENDING_ITEMS):
        assembler.add(key, 0, 2, "a", 1)
    with pytest.raises(ChunkError, match="1,024 items"):
        assembler.add("one more", 0, 2, "a", 1)
    assert assembler.add(0, 1, 2, "b", 1) == ["a", "b"]


def pieces_of(parts):
    return [piece for batch in batches(parts, 0) for piece in batch.pieces]


@settings(max_examples=30)
@given(st.lists(st.tuples(SIZES, st.booleans()), max_size=4), st.randoms(use_true_random=True))
def test_a_probes_reports_come_out_as_they_went_in(kinds, rng):
    parts, sent = [], []
    for size, is_apart in kinds:
        data = rng.randbytes(size)
        report = pb.Report(answer={"id": size}) if is_apart else pb.Report(message=data)
        parts += [data, report] if is_apart else [report]
        sent.append((report, data if is_apart else None))
    pieces = Pieces(allowance := Allowance())
    assert list(filter(None, map(pieces.add, pieces_of(parts)))) == sent
    assert is_unused(allowance)


@pytest.mark.parametrize("missing", [0, 1])
def test_a_report_with_a_piece_missing_costs_only_itself(missing):
    small = pb.Report(left=1)
    sent = pieces_of([pb.Report(message=random.Random(0).randbytes(2 * BATCH_BYTES)), small])
    del sent[missing]
    pieces = Pieces(allowance := Allowance())
    pieces.add(sent[0])
    with pytest.raises(ValueError, match="do not add up"):
        pieces.add(sent[1])
    assert pieces.add(sent[2]).report == small
    assert is_unused(allowance)


def test_a_large_report_waits_for_room_and_a_small_one_does_not():
    report = pb.Report(message=bytes(BATCH_BYTES))
    allowance, arrived = Allowance(report.ByteSize()), []
    holder, waiter, small = (Pieces(allowance) for _ in range(3))
    holder.add(pieces_of([report])[0])
    thread = threading.Thread(target=arrived.extend, args=[map(waiter.add, pieces_of([report]))])
    thread.start()
    assert small.add(*pieces_of([pb.Report(left=1)]))
    thread.join(0.1)
    assert not arrived
    holder.close()
    thread.join(60)
    assert arrived == [None, (report, None)]
