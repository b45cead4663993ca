"""Names Keras's layers and variables as the user did. It needs no import of Keras."""

from collections.abc import Iterator
from typing import Any

from tb_debugger_plugin.diagnosis.roles import Role


def is_model(layer: Any) -> bool:
    return hasattr(layer, "train_step")


def scope_of(layer: Any, outer: str | None) -> str:
    """`outer` is that of the calling layer. The outermost model is around all, and has no name."""
    if outer is None and is_model(layer):
        return ""
    return f"{outer or ''}/{layer.name}".lstrip("/")


def variables_of(layer: Any) -> Iterator[tuple[Role, Any]]:
    """Seeds and metrics are no state to check: a metric may well be NaN."""
    weights = layer.weights
    for variable in weights:
        yield Role.PARAMETER if variable.trainable else Role.BUFFER, variable
    known = set(map(id, weights))
    for variable in (*layer.variables, *layer.metrics_variables):
        if id(variable) not in known:
            yield Role.OTHER, variable
