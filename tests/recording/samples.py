"""Messages as a probe would send them, for tests that need no framework."""

import numpy as np

from tb_debugger_plugin.messages.events import (
    Content,
    ProgramEnd,
    ProgramStart,
    StepEnd,
    StepStart,
    Value,
)
from tb_debugger_plugin.messages.findings import NON_FINITE, Finding, LeadUp, Sighting, Trend
from tb_debugger_plugin.messages.graph import (
    INPUT,
    Frame,
    Graph,
    Op,
    Output,
    SourceFile,
    StepKey,
    TensorId,
)
from tb_debugger_plugin.recording.writer import Writer
from tb_debugger_plugin.tensors.health import health_of

KEY = StepKey(targets="train")
SOURCE = SourceFile("/project/train.py", ("import torch", "loss = p.log().mean()"))
FRAMES = (Frame(SOURCE.path, 2, "<module>", False), Frame("/lib/torch/_tensor.py", 9, "f", True))
PROBABILITIES = np.array([[0.5, 0.5], [1.0, 0.0]], np.float32)
LOGARITHMS = np.array([[np.log(0.5), np.log(0.5)], [0.0, -np.inf]], np.float32)


def op(name, kind, *inputs):
    outputs = (Output(TensorId(name), "float32"),)
    return Op(name, kind, inputs=tuple(map(TensorId, inputs)), outputs=outputs, frames=FRAMES)


LOG, MEAN = op("head/log_0", "aten.log"), op("mean_0", "aten.mean", "head/log_0")
GRAPH = Graph(KEY, (LOG, MEAN))


def start(name="train.py", time=1e15, rank=0):
    return ProgramStart(f"run-{time:.0f}-{rank}", name, "torch", time, rank)


def step_end(step):
    return StepEnd(step, 1e15 + step, 1 / (step + 1), 0.5, None)


def value(tensor, array, step):
    where = tensor, "cpu", step, 1e15 + step
    return Value(*where, array.dtype.name, array.shape, Content.STORED, health_of(array), array)


def finding(step, output=LOGARITHMS):
    return Finding(
        NON_FINITE,
        step,
        "log(0.0) = -inf at [1, 1]",
        "The loss is -inf.",
        (Sighting(LOG, step, 0, (1, 1), -np.inf), Sighting(MEAN, step, 0, (), -np.inf)),
        LeadUp(Trend.SUDDEN, "It came out of the blue.", (StepEnd(step, 1e15, -np.inf),)),
        source=SOURCE.lines[1],
        cure="Use log_softmax.",
        values=(
            value(TensorId(LOG.name, 0, INPUT), PROBABILITIES, step),
            value(TensorId(LOG.name), output, step),
        ),
    )


def send_steps(writer, steps):
    for step in steps:
        writer.send(StepStart(step, KEY, 1e15 + step))
        writer.send(step_end(step))


def begin(logdir, cap=1 << 28, **program):
    writer = Writer(logdir, start(**program), cap)
    writer.send(SOURCE)
    writer.send(GRAPH)
    return writer


def record(logdir, **program):
    """Ten steps, with a watched value in step 2 and a finding in step 7. Returns the folder."""
    writer = begin(logdir, **program)
    send_steps(writer, range(3))
    writer.send(value(TensorId(MEAN.name), np.array(-0.25, np.float32), 2))
    writer.flush()
    send_steps(writer, range(3, 7))
    writer.send(finding(7))
    send_steps(writer, range(7, 10))
    writer.send(ProgramEnd(1e15 + 10, 10))
    writer.close()
    return writer.folder
