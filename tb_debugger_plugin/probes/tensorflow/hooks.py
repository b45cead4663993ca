"""Wraps the few functions through which TensorFlow calls, traces and differentiates.

The wrappers stay for good. Without a probe they only pass calls on.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from tb_debugger_plugin.probes import api
from tb_debugger_plugin.probes.profiling.session import Session
from tb_debugger_plugin.probes.tensorflow import internals, job, notes
from tb_debugger_plugin.probes.tensorflow.taps import note_run, taps_of

if TYPE_CHECKING:
    from tb_debugger_plugin.probes.tensorflow.probe import TensorFlowProbe

Function = Callable[..., Any]
# They come with every batch of a data set, and compute nothing.
_PLUMBING = frozenset(
    {"IteratorGetNext", "IteratorGetNextAsOptional", "OptionalHasValue", "OptionalGetValue"}
)


class Listener:
    probe: "TensorFlowProbe | None" = None


def listening() -> "TensorFlowProbe | None":
    probe = Listener.probe
    return None if probe is None or probe.is_off else probe


def heeding(trains: bool = False) -> "TensorFlowProbe | None":
    """The probe, if what runs now is eager code that it follows."""
    probe = Listener.probe
    return probe if probe and internals.is_eager() and probe.is_heeded(trains) else None


@functools.cache
def install() -> None:
    internals.wrap(internals.CALL, _call)
    internals.wrap(internals.NEW_OP, _new_op)
    internals.wrap(internals.OPEN_TAPE, _open_tape)
    internals.wrap(internals.TAPE_RECORDS, _tape_records)
    internals.wrap(internals.TAPE_GRADIENTS, _tape_gradients)
    internals.wrap(internals.TAPE_GRADIENT_OF_OP, _tape_gradient_of_op)
    internals.wrap(internals.GRAPH_GRADIENTS, _graph_gradients)
    internals.wrap(internals.GRAPH_GRADIENT_OF_OP, _graph_gradient_of_op)
    with contextlib.suppress(AttributeError):
        internals.wrap(internals.ALL_REDUCE, _all_reduce)
    internals.keep_from_autograph(api.watch)
    internals.keep_from_autograph(api.pause)


def on_op(
    op_type: str, inputs: Any, attributes: Any, outputs: Any, op_name: Any = None, graph: Any = None
) -> Any:
    probe = Listener.probe
    is_checked = graph is None and op_type not in _PLUMBING and not Session.current
    if is_checked and probe and probe.is_heeded():
        # Some of TensorFlow's own calls spell the type in bytes.
        probe.run(probe.eager.on_op, tf.compat.as_str(op_type), inputs, attributes, outputs)
    # In a graph, the next callback is given what this one returns. Alone, it must return nothing:
    # the op's list of outputs would become a tuple.
    return outputs if graph is not None and internals.count_op_callbacks() > 1 else None


def _call(original: Function) -> Function:
    def call_flat(function: Any, *arguments: Any) -> Any:
        if not internals.is_eager():
            return original(function, *arguments)
        probe = listening()
        if probe and not probe.is_heeded():
            # Another thread takes over if it is the first to train.
            is_first = not (probe.is_busy or probe.engine.steps.trains)
            probe = heeding(is_first and bool(probe.note(notes.has_loss, function)))
        pending = probe and probe.run(probe.functions.before, function, arguments)
        taps = taps_of(function)
        twin = taps and taps.twin
        if taps is None:
            note_run(function)
        if probe is None:
            outputs = original(twin or function, *arguments)
        else:
            # To op callbacks the call is an op too.
            probe.is_busy = True
            try:
                outputs = original(twin or function, *(pending.given if pending else arguments))
            except tf.errors.OutOfRangeError:
                if pending:
                    probe.run(probe.functions.ran_dry, pending)
                raise
            finally:
                probe.is_busy = False
            if pending:
                probe.run(probe.functions.after, pending, outputs or ())
        return (outputs[: taps.count] or None) if taps and twin else outputs

    return call_flat


def _all_reduce(original: Function) -> Function:
    """In eager code its ops run in a pool of threads, which have no callbacks."""

    def all_reduce(operations: Any, how: Any, given: Any, *args: Any, **kwargs: Any) -> Any:
        reduced = original(operations, how, given, *args, **kwargs)
        if not Session.current and (probe := heeding()):
            probe.run(probe.eager.on_all_reduce, given, reduced)
        return reduced

    return all_reduce


def _new_op(original: Function) -> Function:
    def create_op_helper(graph: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
        if probe := listening():
            probe.note(notes.note_new_op, op)
        return original(graph, op, *args, **kwargs)

    return create_op_helper


def _open_tape(original: Function) -> Function:
    def push_tape(tape: Any) -> Any:
        is_outermost = not (internals.is_taping() or notes.is_backward())
        if is_outermost and internals.is_new_tape(tape) and (probe := heeding(trains=True)):
            probe.place_callback()
            # The other replicas' tapes belong to the step that the first has begun.
            if not job.replica_of_thread():
                probe.run(probe.eager.on_tape)
        return original(tape)

    return push_tape


def _tape_records(original: Function) -> Function:
    def record_gradient(op_type: str, inputs: Any, attributes: Any, outputs: Any) -> Any:
        if not internals.is_eager() and (probe := listening()):
            probe.note(notes.note_taped_in_graph, attributes, outputs)
        return original(op_type, inputs, attributes, outputs)

    return record_gradient


def _tape_gradients(original: Function) -> Function:
    def imperative_grad(tape: Any, targets: Any, sources: Any, *args: Any, **kwargs: Any) -> Any:
        probe = listening()
        if probe is None:
            return original(tape, targets, sources, *args, **kwargs)
        is_weighted = bool(args and args[0]) or bool(kwargs.get("output_gradients"))
        is_loss = probe.note(notes.is_loss, targets, sources, is_weighted)
        # With a tape still open, the step goes on to differentiate these gradients.
        is_last = not (notes.is_backward() or internals.is_taping())
        is_eager = heeding() is not None
        if is_eager:
            probe.run(probe.eager.before_gradients, targets if is_loss else ())
        with notes.backward(imperative_grad.__code__):
            gradients = original(tape, targets, sources, *args, **kwargs)
        if is_eager and is_last:
            probe.run(probe.eager.after_gradients, sources, gradients)
        elif is_loss and not internals.is_eager():
            probe.note(notes.note_gradients, targets, gradients)
        return gradients

    return imperative_grad


def _tape_gradient_of_op(original: Function) -> Function:
    def gradient_function(op_type: str, attributes: Any, *args: Any) -> Any:
        if listening() is None:
            return original(op_type, attributes, *args)
        forward = notes.taped(attributes), tf.compat.as_str(op_type)
        with notes.backward(gradient_function.__code__, *forward):
            return original(op_type, attributes, *args)

    return gradient_function


def _graph_gradients(original: Function) -> Function:
    def gradients_helper(ys: Any, xs: Any, grad_ys: Any = None, *args: Any, **kwargs: Any) -> Any:
        probe = listening()
        if probe is None or not tf.inside_function():
            return original(ys, xs, grad_ys, *args, **kwargs)
        targets = tf.nest.flatten(ys)
        is_loss = probe.note(notes.is_loss, targets, tf.nest.flatten(xs), grad_ys is not None)
        with notes.backward(gradients_helper.__code__):
            gradients = original(ys, xs, grad_ys, *args, **kwargs)
        if is_loss:
            probe.note(notes.note_gradients, targets, gradients)
        return gradients

    return gradients_helper


def _graph_gradient_of_op(original: Function) -> Function:
    def maybe_compile(scope: str, op: Any, *args: Sequence[Any]) -> Any:
        probe = listening()
        if probe is None or not notes.is_backward():
            return original(scope, op, *args)
        with notes.backward(maybe_compile.__code__, probe.note(notes.note_of, op), op.type):
            return original(scope, op, *args)

    return maybe_compile
