"""Keeps the batches that a function takes from an iterator in a loop, which it cannot give back."""

from typing import Any

import tensorflow as tf

from tb_debugger_plugin.probes.tensorflow import internals
from tb_debugger_plugin.probes.tensorflow.graph.plan import Node
from tb_debugger_plugin.probes.tensorflow.replay import kernels

# For the batches of one call. A replay that needs more says so.
MAX_BYTES = 256 << 20


class IteratorCapture:
    """An iterator that hands on the elements of another, one for one, and never reads ahead."""

    def __init__(self, source: Any, reader: Node) -> None:
        self.source = source
        attributes = kernels.attributes_of(reader)
        dtypes = [tf.as_dtype(each) for each in attributes["output_types"]]
        shapes = [
            tf.TensorShape(shape and [None if size < 0 else size for size in shape])
            for shape in attributes["output_shapes"]
        ]
        form = {"output_types": dtypes, "output_shapes": shapes}

        def pull(_: Any) -> Any:
            return tf.raw_ops.IteratorGetNextAsOptional(iterator=source, **form)

        def has_value(optional: Any) -> Any:
            return tf.raw_ops.OptionalHasValue(optional=optional)

        def keep(optional: Any) -> Any:
            parts = tuple(tf.raw_ops.OptionalGetValue(optional=optional, **form))
            size = sum(tf.size(each, tf.int64) * (each.dtype.size or 1) for each in parts)
            has_room = tf.cast(self._queue.size(), tf.int64) * size < MAX_BYTES
            tf.cond(has_room, lambda: self._queue.enqueue(parts), tf.no_op)
            return parts

        for function in (pull, has_value, keep):
            internals.keep_from_autograph(function)
        options = tf.data.Options()
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        options.experimental_optimization.inject_prefetch = False
        with tf.device(source.device):
            self._queue = tf.queue.FIFOQueue(-1, dtypes)
            dataset = tf.data.Dataset.range(1 << 62).map(pull).take_while(has_value).map(keep)
            self._dataset = dataset.with_options(options)
        self._iterator: Any = None

    def open(self) -> Any:
        """A new handle for each call, since a source that has ended may have been restored."""
        # A call that raised has left its batches.
        self.take()
        with tf.device(self.source.device):
            self._iterator = iter(self._dataset)
        return internals.iterator_handle(self._iterator)

    def take(self) -> list[list[Any]]:
        """What has gone through since this was last called."""
        return [tf.nest.flatten(self._queue.dequeue()) for _ in range(int(self._queue.size()))]
