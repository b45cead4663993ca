"""What Keras needs on TensorFlow: its layers as scopes, and each of its batches as a step."""

import contextlib
import functools
import itertools
import sys
from typing import Any

import tensorflow as tf

from tb_debugger_plugin.probes.imports import when_imported
from tb_debugger_plugin.probes.tensorflow import internals, scopes
from tb_debugger_plugin.probes.tensorflow.hooks import Function, heeding, listening


@functools.cache
def install() -> None:
    when_imported(internals.KERAS_TRAINER, _wrap)


def _wrap() -> None:
    # This runs inside the program's import, which another release of Keras must not break.
    with contextlib.suppress(AttributeError):
        module = sys.modules[internals.KERAS_TRAINER]
        trainer = getattr(module, "Trainer", None) or module.TensorFlowTrainer
        internals.wrap((trainer, internals.KERAS_MAKE_FUNCTION), _batch_by_batch)
    when_imported(internals.KERAS_LAYER, _wrap_layers)


def _wrap_layers() -> None:
    with contextlib.suppress(AttributeError):
        internals.wrap((sys.modules[internals.KERAS_LAYER].Layer, "__call__"), _call_layer)


def _batch_by_batch(original: Function) -> Function:
    """With `steps_per_execution`, Keras loops over an iterator in the graph, out of our sight.

    Given the batches themselves, it calls the same compiled step once for each.
    """

    def make_function(model: Any, step: Function) -> Function:
        function = original(model, step)

        def run_steps(batches: Any) -> Any:
            is_loop = model.steps_per_execution > 1 and isinstance(batches, tf.data.Iterator)
            if is_loop and listening():
                batches = list(itertools.islice(batches, model.steps_per_execution))
                if not batches:
                    raise StopIteration
            return function(batches)

        return run_steps if model.steps_per_execution > 1 else function

    return make_function


def _call_layer(original: Function) -> Function:
    @functools.wraps(original)
    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if listening() is None:
            return original(layer, *args, **kwargs)
        probe = heeding() if scopes.is_outermost() else None
        is_step = (
            probe and probe.run(_is_model, layer, args) and probe.run(probe.eager.before_model)
        )
        scopes.enter(layer)
        outputs = None
        try:
            outputs = original(layer, *args, **kwargs)
        finally:
            scopes.leave()
            if probe and is_step:
                probe.run(probe.eager.after_model, outputs)
        return outputs

    return call


def _is_model(layer: Any, args: Any) -> bool:
    keras = sys.modules["keras"]
    is_symbolic = any(isinstance(each, keras.KerasTensor) for each in tf.nest.flatten(args))
    return not is_symbolic and (isinstance(layer, keras.Model) or bool(layer.trainable_weights))
