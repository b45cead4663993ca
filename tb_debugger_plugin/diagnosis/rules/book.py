"""Runs every rule on the facts of one run, and makes warnings of what they find."""

import functools
import importlib
import pkgutil
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator

from tb_debugger_plugin.diagnosis import rules
from tb_debugger_plugin.diagnosis.rules.facts import Loss, Update
from tb_debugger_plugin.diagnosis.rules.loss_weights import weights_in
from tb_debugger_plugin.diagnosis.rules.rule import Check, Fault, Run
from tb_debugger_plugin.diagnosis.rules.step import Step
from tb_debugger_plugin.diagnosis.rules.usage import usage_in
from tb_debugger_plugin.messages.findings import Finding, LeadUp, Sighting, Trend
from tb_debugger_plugin.messages.graph import Frame

_KEPT_UPDATES = 8
_MAX_DRAWS = 10_000
_IGNORE = re.compile(r"#\s*tb-debugger:\s*ignore\[([^\]]*)\]", re.IGNORECASE)


@functools.cache
def checks() -> tuple[Check, ...]:
    """Those of every module in the folders below this one, causes before their symptoms."""
    found = pkgutil.walk_packages(rules.__path__, f"{rules.__name__}.")
    modules = map(importlib.import_module, (each.name for each in found))
    own = [each for module in modules for each in vars(module).values() if type(each) is Check]
    return tuple(sorted(own, key=lambda each: len(each.after)))


def is_silenced(rule: str, frames: Collection[Frame], read_line: Callable[[Frame], str]) -> bool:
    """By a comment on one of these lines."""
    comments = (x for each in frames if not each.library for x in _IGNORE.findall(read_line(each)))
    return any(rule in re.split(r"[,\s]+", each.lower()) for each in comments)


class Book:
    """Each rule speaks once in a run, since one cause shows in many places and at every step."""

    def __init__(
        self,
        ignored: Collection[str],
        read_line: Callable[[Frame], str],
        read_comments: Callable[[Frame], str] | None = None,
    ) -> None:
        self.run = Run(read_line)
        self._ignored, self._read_line = ignored, read_line
        self._read_comments = read_comments or read_line
        self._spoken: set[str] = set()
        # Also those that a comment has silenced, which may yet speak of another line.
        self._found: set[str] = set()

    def wants(self, rule: str) -> bool:
        return rule not in self._spoken and rule not in self._ignored

    def allows(self, rule: str, places: Collection[Frame]) -> bool:
        """Whether the user wants to hear of it on these lines."""
        return rule not in self._ignored and not is_silenced(rule, places, self._read_comments)

    def tell(self, fact: object, step: int) -> Iterator[Finding]:
        self._remember(fact)
        for check in checks():
            is_due = isinstance(fact, check.fact) and self._found.isdisjoint(check.after)
            if is_due and self.wants(check.rule) and (fault := check.function(fact, self.run)):
                self._found.add(check.rule)
                places = [x for op in (fault.op, *fault.others) for x in op.frames]
                if self.allows(check.rule, places):
                    self._spoken.add(check.rule)
                    yield warning(check.rule, fault, step, self._read_line, fact)

    def forget_draws(self, before: int) -> None:
        """Training has begun anew at this step, and a sweep may well set its seed again."""
        for steps in self.run.draws.values():
            steps -= {each for each in steps if each < before}

    def _remember(self, fact: object) -> None:
        run = self.run
        if isinstance(fact, Update):
            if fact.optimizer not in run.updates and _takes_over(fact, run):
                self.forget_draws(before=fact.step)
            run.updates.setdefault(fact.optimizer, deque(maxlen=_KEPT_UPDATES)).append(fact)
            if any(each.update_size for each in fact.own):
                run.has_changed.add(fact.optimizer)
        elif isinstance(fact, Step):
            run.traced_steps += 1
            run.usage |= usage_in(fact, run.usage)
            run.loss_weights |= weights_in(fact)
            for each in fact.operations if len(run.draws) < _MAX_DRAWS else ():
                if each.draw is not None:
                    run.draws.setdefault((each.op.line, each.draw), set()).add(fact.number)


def _takes_over(update: Update, run: Run) -> bool:
    """Whether another optimizer has updated some of its parameters."""
    earlier = {x.name for updates in run.updates.values() for x in updates[-1].own}
    return any(each.name in earlier for each in update.own)


def warning(
    rule: str, fault: Fault, step: int, read_line: Callable[[Frame], str], fact: object = None
) -> Finding:
    step, line = step if fault.step is None else fault.step, fault.op.line
    history = (*fact.before, fact.end) if isinstance(fact, Loss) else ()
    return Finding(
        rule=rule,
        step=step,
        summary=fault.summary,
        harm=fault.effect,
        chain=tuple(
            Sighting(op, step, 0, None, 0.0, arguments=()) for op in (fault.op, *fault.others)
        ),
        lead_up=LeadUp(Trend.SUDDEN if history else Trend.EARLY, "", history),
        source=read_line(line).strip() if line else "",
        cure=fault.cure,
        notes=tuple(fault.notes),
        values=fault.context.values,
        is_warning=True,
        samples=fault.context.samples,
    )
