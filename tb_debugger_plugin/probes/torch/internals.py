"""Uses of PyTorch's semi-private interfaces, but for those in `dynamo`, `c10d` and `profiler`."""

import contextlib
import functools
import math
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import torch
from torch.utils import _python_dispatch, checkpoint

from tb_debugger_plugin.messages.profiles import OWN_WORK
from tb_debugger_plugin.probes import versions
from tb_debugger_plugin.probes.support.patches import Patches

T = TypeVar("T")

optional = functools.partial(versions.optional, "torch")
_C: Any = torch._C
HigherOrderOperator: Any = torch._ops.HigherOrderOperator

current_node: Callable[[], Any] = _C._current_autograd_node
next_sequence_number: Callable[[], int] = _C._autograd._get_sequence_nr
flatten: Callable[[Sequence[torch.Tensor]], torch.Tensor] = _C._nn.flatten_dense_tensors
# What `torch.jit.trace` is recording, if anything.
jit_trace: Callable[[], Any] = _C._get_tracing_state
# How many dispatch modes this thread has. Inside one's own dispatch, those below it.
count_modes: Callable[[], int] = _C._len_torch_dispatch_stack
# A context in which no mode or subclass of the program's hears that we ask about a tensor.
plainly: Callable[[], Any] = _C.DisableTorchFunction
# The function that `backward` and `autograd.grad` both end in, as (module, attribute).
ENGINE = torch.autograd, "_engine_run_backward"
# Where Python calls each op that asserts on the device, as (owner, attribute).
ASSERTING = (_C._nn, "binary_cross_entropy"), (torch, "multinomial"), (torch.Tensor, "multinomial")
# What gives a backward pass its first gradients.
SEEDS = torch.autograd, "_make_grads"
# The commonest losses, by their names in `FUNCTIONS`, where Python calls them, and as operators.
FUNCTIONS, LOSSES = _C._nn, ("cross_entropy_loss", "nll_loss_nd", "mse_loss", "l1_loss")
# What works on gradients that have been measured, and cannot spoil finite ones.
ROUTINE: tuple[tuple[Any, str], ...] = (
    (torch.optim.Optimizer, "zero_grad"),
    (torch.nn.utils.clip_grad, "_get_total_norm"),
    (torch.nn.utils.clip_grad, "_clip_grads_with_norm_"),
    (torch.amp.GradScaler, "unscale_"),
    (torch.amp.GradScaler, "update"),
)
# What changes the attributes or tensors of the module that it is given, as (owner, attribute).
MODULE_CHANGES: tuple[tuple[Any, str], ...] = (
    *((torch.nn.Module, name) for name in ("__setattr__", "__delattr__", "_apply", "add_module")),
    *((torch.nn.Module, name) for name in ("register_buffer", "register_parameter")),
    (sys.modules.get("torch.nn.utils._named_member_accessor"), "swap_tensor"),
)
# A module's tables of the hooks around its `forward`.
FORWARD_HOOKS = {f"_forward{x}_hooks{y}" for x in ("", "_pre") for y in ("", "_with_kwargs")}
Dropout: Any = torch.nn.modules.dropout._DropoutNd
BatchNorm: Any = torch.nn.modules.batchnorm._BatchNorm
_VERSION, _HAS_MPS = attrgetter("_version"), torch.backends.mps.is_built()
_CHECKPOINT = checkpoint.__file__
_PROFILER: Any = torch.autograd.profiler
_group = getattr(_C, "_group_tensors_by_device_and_dtype", None)
_FAKE, _PROXY = _C._TorchDispatchModeKey.FAKE, _C._TorchDispatchModeKey.PROXY
_Label = versions.private("torch._C._profiler:_RecordFunctionFast") or contextlib.nullcontext


_Mode: Any = _python_dispatch.TorchDispatchMode


class DispatchMode(_Mode):  # type: ignore[misc]
    # Without these two, a mode keeps `torch.compile` from compiling, and `torch.cond` raises.
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # `not_compiled` does the same, at no cost for each op.
        return False


def admit_higher_order_operators(patches: Patches) -> None:
    """In PyTorch 2.6, `torch.cond` and the like raise under a mode that they have no rule for."""
    if hasattr(_Mode, "supports_higher_order_operators"):
        return

    def as_one_op(operator: Any, mode: Any, /, *args: Any, **kwargs: Any) -> Any:
        return mode.__torch_dispatch__(operator, (), args, kwargs)

    def add_rule(operator: Any, *_: Any) -> None:
        kind, rules = type(_python_dispatch._get_current_dispatch_mode()), operator.python_key_table
        if issubclass(kind, DispatchMode) and kind not in rules:
            rules[kind] = functools.partial(as_one_op, operator)
            patches.on_removal(lambda: rules.pop(kind))

    # Operators are made as their modules are imported, so each gets its rule when it is called.
    patches.before((HigherOrderOperator, "dispatch"), add_rule)


def synchronize(tensors: Iterable[torch.Tensor]) -> None:
    for device in {each.device for each in tensors if each.device.type in ("cuda", "xpu")}:
        torch.get_device_module(device).current_stream(device).synchronize()


def sequence_number(node: Any) -> int:
    number: int = node._sequence_nr()
    return number


def schema(operator: Any) -> Any:
    return operator._schema


def wanted_tensor(error: BaseException) -> bool:
    """Whether an operator has refused its arguments, for one that is no tensor."""
    return type(error) is RuntimeError and "Expected a value of type 'Tensor'" in str(error)


def direct_call(operator: Any) -> Callable[..., Any]:
    """Calls an operator without the Python frame that it would add to a traceback."""
    call: Callable[..., Any] = operator._op if type(operator) is torch._ops.OpOverload else operator
    return call


def memory_key(tensor: torch.Tensor) -> int:
    """The same for all views of one storage."""
    key: int = tensor.untyped_storage()._cdata
    return key


def storage_key(storage: torch.UntypedStorage) -> int:
    key: int = storage._cdata
    return key


def is_lent(tensor: torch.Tensor) -> bool:
    """Whether its memory is another's, such as NumPy's, which may write it with no op."""
    return not tensor.untyped_storage().resizable()


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that it is a view of, or itself."""
    return tensor if tensor._base is None else tensor._base


def version(tensor: torch.Tensor) -> int:
    """It grows with each write in place."""
    return 0 if tensor.is_inference() else tensor._version


def versions_of(tensors: list[Any]) -> list[int]:
    try:
        return list(map(_VERSION, tensors))
    except RuntimeError:
        return list(map(version, tensors))


def version_counter(tensor: torch.Tensor) -> torch.Tensor:
    """An empty tensor whose version stays that of this one. Call it `quietly`."""
    counter = tensor.detach()
    counter.data = tensor.new_empty(0)
    return counter


def is_autocasting() -> bool:
    """The first test leaves out Apple's devices."""
    return bool(_C._is_any_autocast_enabled() or (_HAS_MPS and torch.is_autocast_enabled("mps")))


def by_device_and_dtype(tensors: list[torch.Tensor]) -> list[list[torch.Tensor]]:
    if not tensors:
        return []
    if _group:
        groups = _group([tensors], False)
        return [tensors] if len(groups) == 1 else [lists[0] for lists, _ in groups.values()]
    kinds = dict.fromkeys((each.device, each.dtype) for each in tensors)
    return [[each for each in tensors if (each.device, each.dtype) == kind] for kind in kinds]


def keeping_version(tensor: torch.Tensor) -> Any:
    """A context after which graphs that saved the tensor accept it, however it was written."""
    if tensor.is_inference():
        return contextlib.nullcontext()
    return torch.autograd.grad_mode._unsafe_preserve_version_counter(tensor)


def as_subclass(kind: type, tensor: torch.Tensor) -> torch.Tensor:
    made: torch.Tensor = torch.Tensor._make_subclass(kind, tensor, False)
    return made


def leaves_behind(roots: Iterable[Any]) -> Iterator[torch.Tensor]:
    """The tensors whose gradients a backward pass from these would fill."""
    pending: list[Any] = [getattr(root, "grad_fn", None) for root in roots]
    seen = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in reversed(node.next_functions)]
            if hasattr(node, "variable"):
                yield node.variable


def revive(reference: Callable[[], T | None]) -> T | None:
    """What a weak reference to a tensor or a storage gives, made safe to hold."""
    item: Any = reference()
    if item is not None:
        item._fix_weakref()
    found: T | None = item
    return found


def module_tree(root: torch.nn.Module) -> list[Any]:
    """As `modules`, many times quicker. One that is shared comes once."""
    found: list[Any] = [root]
    seen = {id(root), id(None)}
    for module in found:
        # PyTorch gives modules a `__getattr__`, which slows every attribute of theirs.
        # One that `torch.jit.trace` has made has no table of children.
        if children := vars(module).get("_modules"):
            for child in children.values():
                if (key := id(child)) not in seen:
                    seen.add(key)
                    found.append(child)
    return found


def children_of(module: torch.nn.Module) -> dict[str, Any]:
    """Of one that another thread is still making, too."""
    return dict(vars(module).get("_modules", {}).items())


def hooks_of(module: torch.nn.Module) -> list[Any]:
    return [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]


def own_tensors(module: torch.nn.Module) -> tuple[dict[str, Any], dict[str, Any]]:
    """A module's parameters and buffers, many times quicker than its iterators."""
    return module._parameters, module._buffers


def loader_iterator() -> type:
    """The base class of all of `DataLoader`'s. Its `_next_index` gives a batch's indices."""
    return torch.utils.data.dataloader._BaseDataLoaderIter


def batch_asked_for(iterator: Any) -> int:
    """The number of the batch whose indices it has just drawn. Always 0 without workers."""
    return getattr(iterator, "_send_idx", 0)


def batch_given(iterator: Any) -> int | None:
    """The number of the batch that it has just given. None if they come in any order."""
    return getattr(iterator, "_rcvd_idx", 1) - 1 if getattr(iterator, "_in_order", True) else None


class BatchSource(NamedTuple):
    dataset: Any
    collate: Callable[..., Any]
    # False if the dataset is given all of a batch's indices at once.
    collates: bool
    # What calls `collate_fn`. None if workers do, which then have these two.
    fetcher: Any
    context: Any
    start_worker: Callable[[int], None] | None


def source_of_batches(iterator: Any) -> BatchSource:
    own = vars(iterator)
    start = own.get("_worker_init_fn")
    workers = own.get("_workers")
    context = workers[0]._start_method if workers else None
    given = iterator._dataset, iterator._collate_fn, iterator._auto_collation
    return BatchSource(*given, own.get("_dataset_fetcher"), context, start)


def loader_key(iterator: Any) -> int:
    """The same for every epoch of one loader."""
    return id(iterator._index_sampler)


def has_step_hooks(optimizer: torch.optim.Optimizer) -> bool:
    return bool(optimizer._optimizer_step_pre_hooks)


def has_hooks_after_step(optimizer: torch.optim.Optimizer) -> bool:
    return bool(optimizer._optimizer_step_post_hooks)


def norms(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """In one kernel on an accelerator."""
    wide = torch.float64 if tensors[0].dtype is torch.float64 else torch.float32
    return list(torch._foreach_norm(tensors, 2, dtype=wide))


def largest(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """The greatest magnitude in each, or NaN."""
    return list(torch._foreach_norm(tensors, math.inf)) if tensors else []


def flattened(tensors: list[torch.Tensor]) -> torch.Tensor:
    """A copy of them all, in one kernel. They have one dtype and one device."""
    flat = flatten(tensors)
    return flat if len(tensors) > 1 else flat.clone()


def is_wrapped(tensor: torch.Tensor) -> bool:
    """By one of `torch.func`'s transforms, which it may have outlived."""
    return bool(_C._functorch.is_functorch_wrapped_tensor(tensor))


def untransformed() -> contextlib.AbstractContextManager[Any]:
    """Outside `torch.func`'s transforms, as the ops that a dispatch mode sees are."""
    if not _C._are_functorch_transforms_active():
        return contextlib.nullcontext()
    return torch._functorch.pyfunctorch.temporarily_clear_interpreter_stack()


def is_transforming() -> bool:
    """Whether `torch.func`, `torch.jit.trace` or fake tensors are at work."""
    # A look at the stack of transforms would make it, and autograd would copy it for every node.
    if _C._are_functorch_transforms_active() or jit_trace():
        return True
    return count_modes() > 1 and is_faking()


@contextlib.contextmanager
def plain_saving() -> Iterator[None]:
    """What autograd saves is kept from the hooks of a checkpoint that the real program is in."""
    hooks = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved)
    with hooks if _is_in_checkpoint() else contextlib.nullcontext():
        yield


def unwrap(tensor: Any) -> Any:
    """The tensor inside those of `torch.func`, or this rank's shard of a distributed one."""
    while _C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _C._functorch.get_unwrapped(tensor)
    # A DTensor's own sum would issue a collective, and deadlock.
    if type(tensor).__name__ == "DTensor":
        tensor = getattr(tensor, "_local_tensor", tensor)
    is_result = type(tensor).__name__ == "AsyncCollectiveTensor" and tensor.completed
    return tensor.elem if is_result else tensor


def has_elements(tensor: torch.Tensor) -> bool:
    """False for a fake, lazy or wrapper tensor, whose memory is not there to be read."""
    wraps = _C._dispatch_keys(tensor).has(_C.DispatchKey.Python)
    return not (wraps or tensor._is_zerotensor() or torch._is_functional_tensor(tensor))


def stored_values(tensor: torch.Tensor) -> torch.Tensor:
    """Of a sparse or nested tensor."""
    return tensor._values() if tensor.layout is torch.sparse_coo else tensor.values()


def _excluded_by(*guards: Any) -> Any:
    """The dispatch keys that these keep ops from. They differ from release to release."""
    nothing = _C.DispatchKeySet(_C.DispatchKey.Undefined)
    with contextlib.ExitStack() as stack:
        stack.enter_context(
            _C._ForceDispatchKeyGuard(_C._dispatch_tls_local_include_set(), nothing)
        )
        for guard in guards:
            stack.enter_context(guard())
        return _C._dispatch_tls_local_exclude_set()


class quietly:  # noqa: N801
    """Our own ops, unseen by autograd, autocast, transforms, tracers and every mode.

    It is entered in each step, and so is written out.
    """

    __slots__ = ("_guards", "_thread", "_tracing", "_with_gradients")
    _keys = _excluded_by(_C._DisableTorchDispatch, _C._DisableFuncTorch, _C._DisableAutocast)

    def __enter__(self) -> None:
        self._thread = threading.get_ident()
        self._guards: tuple[Any, ...] = (
            _C.DisableTorchFunction(),
            _C._ExcludeDispatchKeyGuard(self._keys),
            # By this a profile tells them from the program's.
            _Label(OWN_WORK),
        )
        self._with_gradients, self._tracing = _C.is_grad_enabled(), _C._get_tracing_state()
        _open.append(self)
        for guard in self._guards:
            guard.__enter__()
        _C._set_grad_enabled(False)
        if self._tracing:
            _C._set_tracing_state(None)

    def __exit__(self, *_: object) -> None:
        if self._tracing:
            _C._set_tracing_state(self._tracing)
        _C._set_grad_enabled(self._with_gradients)
        for guard in reversed(self._guards):
            guard.__exit__(None, None, None)
        _open.remove(self)


class _Guards(threading.local):
    """To make one takes longer than the ops in it, so each thread keeps its own.

    They are not reentrant, so nothing that is done inside one may enter it again.
    """

    def __init__(self) -> None:
        not_reading = quietly._keys | _excluded_by(_C._AutoDispatchBelowADInplaceOrView)
        self.only_reading = _C._ExcludeDispatchKeyGuard(not_reading)
        self.undispatched = _C._ExcludeDispatchKeyGuard(_excluded_by(_C._DisableTorchDispatch))


_guards = _Guards()


def only_reading() -> Any:
    """With `plainly`, a quicker `quietly` for ops that write nothing, and whose views stay here."""
    return quietly() if _PROFILER._is_profiler_enabled or jit_trace() else _guards.only_reading


def undispatched() -> Any:
    """A context in which no dispatch mode sees an op."""
    return _guards.undispatched


_open: list[quietly] = []


def leave_quietly() -> None:
    """An interrupt has come through our work, perhaps as that entered or left `quietly`."""
    for each in [each for each in _open[::-1] if each._thread == threading.get_ident()]:
        # The last guard only labels a profile, and refuses to be left twice.
        each._guards = each._guards[:-1]
        each.__exit__()


def is_only_mode(mode: Any) -> bool:
    return count_modes() == 1 and _C._get_dispatch_stack_at(0) is mode


def place_mode(mode: Any, on: bool) -> None:
    """Put a dispatch mode under all of the program's own, or take it out from among them.

    Entering and leaving it would break the order in which the program leaves its modes.
    """
    count = count_modes()
    if on and not count:
        _C._push_on_torch_dispatch_stack(mode)
        return
    if not on and count == 1 and _C._get_dispatch_stack_at(0) is mode:
        _C._pop_torch_dispatch_stack(None)
        return
    stack = modes()
    # PyTorch's own modes, such as that of fake tensors, are kept apart by a key.
    own = [each for each in stack if not hasattr(each, "_mode_key")]
    for _ in own:
        _C._pop_torch_dispatch_stack(None)
    for each in [mode] * on + [each for each in own if each is not mode]:
        _C._push_on_torch_dispatch_stack(each)


def script_as(function: Callable[..., Any], operator: str) -> None:
    """Have TorchScript take a wrapper of ours for the operator that it wraps."""
    from torch.jit._builtins import _get_builtin_table

    table = _get_builtin_table()  # type: ignore[no-untyped-call]
    table[id(function)] = f"aten::{operator}"
    # Or a later function with the same id would be taken for that operator.
    weakref.finalize(function, table.pop, id(function), None)


def is_recomputing() -> bool:
    """Whether activation checkpointing is running a forward pass again."""
    return _is_in_checkpoint(inside=ENGINE[1])


def modules_in_call() -> list[torch.nn.Module]:
    """Those whose call is under way on this thread."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return [each.f_locals["self"] for each in frames if each.f_code.co_name == "_call_impl"]


def _is_in_checkpoint(inside: str | None = None) -> bool:
    """It looks outwards no further than a function with the name `inside`."""
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != inside:
        if frame.f_code.co_filename == _CHECKPOINT:
            return True
        frame = frame.f_back
    return False


def is_faking() -> bool:
    """Whether ops run on fake tensors, as when a DTensor works out the shape of a result."""
    return _C._get_dispatch_mode(_FAKE) is not None


def is_making_graph() -> bool:
    """Whether `make_fx` puts each op that runs, ours too, into a graph of the program's."""
    return _C._get_dispatch_mode(_PROXY) is not None


def modes() -> list[Any]:
    """The dispatch modes of this thread."""
    return list(_python_dispatch._get_current_dispatch_mode_stack())


def works_for(thread: int) -> bool:
    """Whether this is that thread, or one of autograd's, which run while it waits."""
    return threading.get_ident() == thread or current_node() is not None
