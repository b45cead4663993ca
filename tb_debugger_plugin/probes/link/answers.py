"""Answers the server's requests to a paused program."""

import dataclasses

from tb_debugger_plugin.messages.log import Level
from tb_debugger_plugin.probes.link.batches import BATCH_BYTES, Part
from tb_debugger_plugin.probes.link.outbox import sendable
from tb_debugger_plugin.probes.support.paused import PausedProgram
from tb_debugger_plugin.probes.support.process import note
from tb_debugger_plugin.tensors.slices import parse_slices
from tb_debugger_plugin.wire import probe_pb2 as pb
from tb_debugger_plugin.wire.text import pack_text
from tb_debugger_plugin.wire.values import pack_apart, pack_value, unpack_array, unpack_tensor


def answer(request: pb.Request, program: PausedProgram) -> list[Part]:
    """Whatever goes wrong is told to the user who asked, and never raised in the program."""
    try:
        return _answer(request, program)
    except Exception as error:
        text = str(error) if isinstance(error, ValueError) else ""
        return [pb.Report(answer=pb.Answer(id=request.id, error=pack_text(text or repr(error))))]


def _answer(request: pb.Request, program: PausedProgram) -> list[Part]:
    kinds = []
    match request.WhichOneof("kind"):
        case "fetch":
            fetched = program.fetch(unpack_tensor(request.fetch))
            values = [fetched] if fetched else []
        case "state":
            state = program.state()
            kinds, values = [kind for kind, _ in state], [value for _, value in state]
        case "replace":
            change = request.replace
            # A copy, since frameworks warn of an array that cannot be written to.
            slices, numbers = parse_slices(change.slices), unpack_array(change.numbers).copy()
            values = [program.replace(unpack_tensor(change.tensor), slices, numbers)]
            given = numbers.item() if numbers.size == 1 else f"{numbers.size:,} numbers"
            text = f"Replaced {values[0].tensor}{change.slices} with {given}"
            note("replaced", text, Level.WARNING)
        case _:
            raise ValueError("the program's tb-debugger-plugin is too old for this request")
    report = pb.Report(answer=pb.Answer(id=request.id, kinds=kinds))
    values = list(map(sendable, values))
    array = values[0].array if len(values) == 1 else None
    if array is not None and array.dtype != object and array.nbytes > BATCH_BYTES:
        packed = pack_value(dataclasses.replace(values[0], array=None), report.answer.values.add)
        return [pack_apart(array, packed.array), report]
    for value in values:
        pack_value(value, report.answer.values.add)
    return [report]
