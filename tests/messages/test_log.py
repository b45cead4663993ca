import threading

from tb_debugger_plugin.messages.log import MAX_TEXT_LENGTH, Event, EventLog, Level


def write(log, text):
    return log.write(5, Level.INFO, "log", text, None, numbered=True)


def texts(excerpt):
    return [each.text for each in excerpt.events]


def test_it_drops_the_oldest_tenth_when_it_overflows():
    log = EventLog()
    for number in range(1000):
        write(log, str(number))
    assert (len(log.since().events), log.since().dropped) == (1000, 0)
    write(log, "1000")
    assert texts(log.since()) == [str(number) for number in range(100, 1001)]
    assert log.since().dropped == 100


def test_asking_by_time_misses_none_though_the_clock_stands_still():
    log = EventLog()
    first, second, third = (write(log, text) for text in "abc")
    assert [texts(log.since(each.time)) for each in (first, second, third)] == [
        ["b", "c"],
        ["c"],
        [],
    ]


def test_events_that_come_twice_or_late_are_counted_once():
    events = [Event(number, Level.INFO, "log", str(number), None, number) for number in range(1200)]
    log = EventLog()
    for event in events[700:]:
        log.add(event)
    assert log.since().dropped == 700
    for event in events + events:
        log.add(event)
    assert texts(log.since()) == [str(number) for number in range(200, 1200)]
    assert log.since().dropped == 200


def test_threads_lose_no_event():
    log = EventLog()
    threads = [
        threading.Thread(target=lambda: [write(log, "x") for _ in range(2000)]) for _ in range(8)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    events, dropped = log.since()
    assert [each.number for each in events] == list(range(dropped, 16_000))


def test_a_long_text_is_cut():
    assert write(EventLog(), "x" * 10**6).text == "x" * (MAX_TEXT_LENGTH - 1) + "…"
