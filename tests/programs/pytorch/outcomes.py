"""`outcomes.py FOLDER NAME...` runs each in every way of watching it, and prints JSON.

A name is one of `SCENARIOS`, or the path of a script.
"""

import contextlib
import gc
import io
import json
import linecache
import random
import runpy
import sys
from unittest import mock

import changing_state
import delicate_state
import numpy as np
import parts
import plain_passes
import scenarios
import torch
from reads import counting_reads

from tb_debugger_plugin import attach, guard
from tb_debugger_plugin.probes.torch.events.plain_steps import PlainSteps
from tb_debugger_plugin.probes.torch.loop import step_kinds
from tb_debugger_plugin.probes.torch.tape import backlog
from tb_debugger_plugin.probes.torch.tape.chain import Chain
from tb_debugger_plugin.probes.torch.tape.tape import Tape

STEPS = 12
SCENARIOS = vars(scenarios) | vars(changing_state) | vars(delicate_state) | vars(plain_passes)


def train(name, mode, reads):
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    parts.EFFECTS.clear()
    losses = []
    model, step, *pack = SCENARIOS[name]()
    step = guard(step) if mode == "guard" else step
    try:
        with contextlib.nullcontext() if "compiled" in name else counting_reads(reads):
            for number in range(STEPS):
                reads.append(0)
                batch = torch.randn(16, 4), torch.tensor(float(number != parts.BAD_STEP))
                losses.append(step(*(pack[0](*batch) if pack else batch)).item())
    finally:
        print(losses, parts.EFFECTS)
        print([each.tolist() for each in model.state_dict().values()])
        print([each.grad is None or each.grad.tolist() for each in model.parameters()])
        print(torch.rand(()).item(), random.random(), np.random.rand())  # noqa: NPY002


def described(finding):
    culprit = finding.culprit
    return {
        "step": finding.step,
        "summary": finding.summary,
        "op": culprit.op,
        "phase": culprit.phase,
        "source": linecache.getline(culprit.file, culprit.line).strip(),
        "text": finding.text,
        "inputs": [None if each is None else repr(each.tolist()) for each in finding.inputs],
    }


def outcome(name, mode):
    reads, printed, error = [0], io.StringIO(), None
    # So that the fault is never in one of the first steps, which are traced.
    never = mock.patch.multiple(step_kinds, _FIRST_PASSES=0, _MORE_PASSES=0)
    # As in a step whose tensors are too large to hold.
    no_room = mock.patch.object(backlog, "_MAX_BYTES", -1)
    not_plain = mock.patch.object(PlainSteps, "_repeats_last_pass", return_value=False)
    dropped, drop = [], Tape.drop_if_finite

    def counted(*arguments):
        dropped.append(drop(*arguments))
        return dropped[-1]

    with (
        contextlib.redirect_stdout(printed),
        mock.patch.object(
            Chain, "begin_call", autospec=True, side_effect=Chain.begin_call
        ) as chain,
        {"fast": never, "guard": no_room, "general": not_plain}.get(mode, contextlib.nullcontext()),
        mock.patch.object(Tape, "drop_if_finite", counted),
    ):
        attached = None if mode == "plain" else attach(sys.argv[1], trace=mode == "trace")
        try:
            with attached or contextlib.nullcontext():
                runpy.run_path(name, None, "__main__") if name.endswith(".py") else train(
                    name, mode, reads
                )
        except (ValueError, RuntimeError, AssertionError) as raised:
            error = repr(raised)
    findings = list(map(described, attached.findings if attached else ()))
    warnings = list(map(described, attached.warnings if attached else ()))
    told = {"findings": findings, "warnings": warnings}
    return {
        "computed": [printed.getvalue(), error],
        **told,
        "reads": reads[1:],
        "chains": chain.call_count,
        "dropped": sum(dropped),
    }


def outcomes(name):
    # Or each run would search all that the earlier ones have left, for its models.
    gc.freeze()
    if name.endswith(".py"):
        return {mode: outcome(name, mode) for mode in ("plain", "trace", "fast")}
    found = {mode: outcome(name, mode) for mode in ("plain", "trace", "default", "guard")}
    # With no plain step, it would be the same run again.
    general = outcome(name, "general") if found["default"]["chains"] else found["default"]
    return {**found, "general": general}


if __name__ == "__main__":
    if parts.DEVICE != "cpu":
        torch.set_default_device(parts.DEVICE)
    print(json.dumps({name: outcomes(name) for name in sys.argv[2:]}))
