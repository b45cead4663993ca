"""The benchmarks' ratios, on made-up times."""

import pytest

from benchmarks.timing import compare


@pytest.mark.parametrize("cost", [1, 1.1])
def test_a_ratio_depends_neither_on_warm_caches_nor_on_a_few_stalls(cost):
    turns = []

    def timing(name, seconds):
        def turn():
            is_warm = turns[-1:] == [name]
            turns.append(name)
            stalls = name == "subject" and turns.count(name) % 7 == 0
            return seconds * (1 if is_warm else 1.05) + stalls

        return turn

    found = compare(timing("subject", cost), timing("baseline", 1), rounds=100)

    assert found.ratio == pytest.approx(cost)
