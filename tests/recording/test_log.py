import json

import pytest

from tb_debugger_plugin import load
from tb_debugger_plugin.cli import main
from tb_debugger_plugin.messages.log import Event, Level
from tb_debugger_plugin.recording.writer import Writer
from tb_debugger_plugin.sizes import MIN_DISK
from tests.recording import samples
from tests.support.plugin import Hosted
from tests.support.waiting import wait_for


def record(logdir, count, cap=256 << 20):
    writer = Writer(logdir, samples.start(), cap)
    for number in range(count):
        writer.send(Event(1e15 + number, Level.INFO, "log", f"\x1b[2J {number}", 7, number))
        if number % 300 == 0:
            writer.flush()
    writer.close()
    return writer.folder


@pytest.mark.parametrize("cap", [MIN_DISK, 256 << 20])
def test_a_recording_keeps_the_latest_events_and_counts_the_rest(tmp_path, cap):
    folder = record(tmp_path, 5000, cap)
    [program] = load(tmp_path)
    numbers = [int(each.text.split()[1]) for each in program.events]
    assert numbers == list(range(program.dropped_events, 5000))
    assert len(numbers) > (20 if cap == MIN_DISK else 900)
    assert sum(file.stat().st_size for file in folder.iterdir()) < min(cap // 8, 100_000)


def test_the_report_and_the_route_give_the_log(tmp_path, capsys):
    record(tmp_path, 1001)
    assert main(["report", str(tmp_path)]) == 0
    text = capsys.readouterr().out
    assert "Event log (the last 20 of 901, all in --json; 100 older events dropped)" in text
    assert text.endswith("[2J 1000\n")
    assert "\x1b" not in text
    assert main(["report", str(tmp_path), "--json"]) == 0
    [program] = json.loads(capsys.readouterr().out)["programs"]
    assert (len(program["events"]), program["dropped_events"]) == (901, 100)

    with Hosted(logdir=tmp_path) as hosted:
        wait_for(lambda: hosted.program.get("events") == 1001, "the events")
        last = {"time": 10**15 + 1000, "level": "info", "kind": "log", "step": 7}
        assert hosted.get("api/events", since=10**15 + 999) == {
            "events": [{**last, "text": "\x1b[2J 1000"}],
            "dropped": 100,
        }
        assert "since" in hosted.get("api/events", 400, since="yesterday")["error"]
