"""Uses of the private interfaces of `torch.compile`."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

from tb_debugger_plugin.probes.support import error_boundary
from tb_debugger_plugin.probes.support.patches import Patches
from tb_debugger_plugin.probes.versions import private

F = TypeVar("F", bound=Callable[..., Any])

_C: Any = torch._C
DYNAMO = "torch._dynamo"
# Before this, the guards of `torch.compile` fail when a dispatch mode comes or goes.
GUARDS_IGNORE_MODES = bool(
    private("torch._C:_dynamo.guards.set_is_in_mode_without_ignore_compile_internals")
)


def not_compiled(function: F, *, callees_too: bool = True) -> F:
    """Keep `torch.compile` from compiling this function when it runs between compiled graphs.

    `torch.compiler.disable` would do, but it imports the compiler and costs time at every call.
    """
    frames = _C._dynamo.eval_frame
    if not hasattr(frames, "set_code_exec_strategy"):
        frames.skip_code(function.__code__)
        return _without_compiler(function) if callees_too else function
    skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
    strategy = frames._FrameExecStrategy(skip, skip if callees_too else default)
    frames.set_code_exec_strategy(function.__code__, strategy)
    return function


def _without_compiler(function: F) -> F:
    """PyTorch 2.6 has no mark that holds for a function's callees."""
    set_callback = _C._dynamo.eval_frame.set_eval_frame

    @functools.wraps(function)
    def uncompiled(*args: Any, **kwargs: Any) -> Any:
        callback = set_callback(None)
        try:
            return function(*args, **kwargs)
        finally:
            set_callback(callback)

    return cast(F, not_compiled(uncompiled, callees_too=False))


passes_through = functools.partial(not_compiled, callees_too=False)


def shielded(method: F) -> F:
    """As the shared one, for methods that may be called between the graphs of `torch.compile`."""
    return not_compiled(error_boundary.shielded(method))


def uncompiled() -> Any:
    """A context in which compiled functions run op by op."""
    if "torch._dynamo" not in sys.modules:
        return contextlib.nullcontext()
    return torch.compiler.set_stance("force_eager")


def graph_compiler() -> tuple[Any, str]:
    """The method that hands each graph of `torch.compile` to its back end, as (class, name)."""
    from torch._dynamo.output_graph import OutputGraph

    return OutputGraph, "call_user_compiler"


def around_compiled(patches: Patches, enter: Callable[[], Callable[[], None]]) -> None:
    """`enter` is called as each function that is compiled from now on is, and its result after."""
    from torch._dynamo.eval_frame import OptimizeContext

    def add_hook(original: Callable[..., None], context: Any, *args: Any, **kwargs: Any) -> None:
        original(context, *args, **kwargs)
        context.enter_exit_hooks.append(enter)

    patches.around((OptimizeContext, "__init__"), add_hook)


def frame_tracer() -> tuple[Any, str]:
    """The function that turns a frame into graphs, before its guards are made."""
    from torch._dynamo import convert_frame

    return convert_frame, "transform_code_object"


def is_stored_elsewhere(output_graph: Any) -> bool:
    """Whether the compiled graph is being exported or serialized, and must stay as it is."""
    return bool(output_graph.export or getattr(output_graph, "package", None) is not None)


def is_compiled_node(node: Any) -> bool:
    return type(node).__name__ == "CompiledFunctionBackward"
