from tb_debugger_plugin.diagnosis.rules.book import warning
from tb_debugger_plugin.diagnosis.rules.rule import Fault
from tb_debugger_plugin.messages.graph import Op
from tb_debugger_plugin.probes.reporting.repeats import Repeats
from tb_debugger_plugin.probes.support.process import process


def test_a_warning_is_news_again_for_another_name_or_cell_but_not_for_another_number(monkeypatch):
    repeats = Repeats()

    def is_news(summary):
        return repeats.is_news(warning("dead-layer", Fault(Op("a", "b"), summary, "", ""), 0, str))

    summaries = "`body` is 97% flat", "`body` is 99.5% flat", "`head` is 97% flat"
    assert list(map(is_news, summaries)) == [True, False, True]
    monkeypatch.setattr(process, "cells", process.cells + 1)
    assert is_news(summaries[0])
