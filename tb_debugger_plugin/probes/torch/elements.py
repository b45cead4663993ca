"""Looks at the elements of any kind of tensor. Call these inside dispatch, or `quietly`."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from tb_debugger_plugin.diagnosis.nonfinite.kinds import NAN, NEG_INF, POS_INF, kind_of
from tb_debugger_plugin.messages.clock import now
from tb_debugger_plugin.messages.events import Content, Value
from tb_debugger_plugin.messages.graph import TensorId
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.tensors.decode import Array, numpy_dtype
from tb_debugger_plugin.tensors.health import Health, health_of

PLAIN_TYPES = (Tensor, torch.nn.Parameter)
# Their sum has room to spare, and tells of any NaN or infinity.
SUMMABLE = frozenset({torch.float32, torch.float64, torch.bfloat16})
FLOATS = frozenset(
    dtype
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
    and (dtype.is_floating_point or dtype.is_complex)
    # Two numbers share each element of these.
    and not str(dtype).endswith("_x2")
)
# On the others, such as XLA, reading a value would cut the graph that is being recorded.
EAGER_DEVICES = frozenset({"cpu", "cuda", "mps", "xpu"})
_SAME_SIZE_INTEGER = {1: torch.uint8, 2: torch.int16}
_MAX_NESTING = 4
_SEQUENCES: Any = list, tuple
# They hold no tensor, and cannot be changed.
ATOMS = frozenset({type(None), bool, int, float, str, torch.dtype, torch.device})


def tensors_in(item: Any, depth: int = _MAX_NESTING) -> Iterator[Tensor]:
    if isinstance(item, Tensor):
        yield item
    elif depth and ((is_listed := isinstance(item, _SEQUENCES)) or isinstance(item, Mapping)):
        for each in item if is_listed else item.values():
            if type(each) is Tensor:
                yield each
            elif type(each) not in ATOMS:
                yield from tensors_in(each, depth - 1)


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def shape_of(tensor: Tensor) -> tuple[int, ...]:
    """A nested or symbolic tensor has no plain shape, and gets that of a scalar."""
    shape = () if tensor.is_nested or torch.nn.parameter.is_lazy(tensor) else tuple(tensor.shape)
    return shape if all(type(size) is int for size in shape) else ()


def readable(item: Any) -> Tensor | None:
    """A dense tensor that shares the item's elements, or None if they cannot be read."""
    if type(item) in PLAIN_TYPES and _is_ordinary(item):
        ordinary: Tensor = item
        return ordinary
    if not isinstance(item, Tensor) or torch.nn.parameter.is_lazy(item):
        return None
    tensor: Tensor = internals.unwrap(item)
    if not internals.has_elements(tensor) or tensor.device.type not in EAGER_DEVICES:
        return None
    if tensor.is_quantized or tensor.is_mkldnn:
        return None
    if tensor.is_nested or tensor.layout is not torch.strided:
        tensor = internals.stored_values(tensor)
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        return None
    # Sharded training frees a parameter's memory between uses, and keeps its shape.
    return tensor if tensor.untyped_storage().nbytes() or not tensor.numel() else None


def floats(item: Any) -> Tensor | None:
    """As `readable`, but only if its elements could be non-finite."""
    return readable(item) if isinstance(item, Tensor) and item.dtype in FLOATS else None


def all_floats(items: Iterable[Any]) -> list[Tensor]:
    return [each for each in map(floats, items) if each is not None]


def corner(tensor: Tensor) -> Tensor:
    """A view of its first few elements along each axis, which costs nothing to look at."""
    return tensor[(slice(8),) * min(tensor.ndim, 5)]


def wide_norm(tensor: Tensor) -> float:
    """The 2-norm of a tensor from `floats`, whose squares may be too large for its dtype."""
    numbers = real(tensor)
    largest = numbers.abs().max()
    size = float(largest)
    return size * float((numbers / largest).norm()) if 0 < size < math.inf else size


def kinds_between(low: float, high: float) -> int:
    """As `kinds_of`, from the least and the greatest element. A NaN hides any infinity."""
    return NAN if math.isnan(low) or math.isnan(high) else kind_of(low) | kind_of(high)


def kinds_of(tensor: Tensor) -> int:
    """The kinds of non-finite element in a tensor from `floats`."""
    if not tensor.numel():
        return 0
    numbers = real(tensor)
    low, high = (bound.item() for bound in torch.aminmax(numbers))
    if (kinds := kinds_between(low, high)) != NAN:
        return kinds
    return NAN | POS_INF * bool(numbers.isposinf().any()) | NEG_INF * bool(numbers.isneginf().any())


def bad_kinds(tensor: Tensor) -> int:
    """As `kinds_of`, for a tensor that is likely to be finite: that takes one sum to tell."""
    return kinds_of(tensor) if _is_suspect(tensor) else 0


def _is_suspect(tensor: Tensor) -> bool:
    """One sum. Finite numbers can overflow it too, so True is only a hint."""
    if tensor.dtype is torch.float16:
        return not math.isfinite(tensor.sum(dtype=torch.float32).item())
    return not math.isfinite((tensor if tensor.dtype in SUMMABLE else real(tensor)).sum().item())


def to_array(tensor: Tensor, copy: bool = True) -> Array | None:
    """None for a dtype that NumPy lacks."""
    dtype = numpy_dtype(dtype_name(tensor))
    if dtype is None:
        return None
    host = tensor.detach().resolve_conj().resolve_neg().to("cpu", copy=copy)
    if dtype.type.__module__ == "numpy":
        return host.numpy()
    return host.view(_SAME_SIZE_INTEGER[dtype.itemsize]).numpy().view(dtype)


def health(tensor: Tensor) -> Health | None:
    """Computed where the tensor lives."""
    array = to_array(tensor, copy=False) if tensor.is_cpu else None
    return _health_on_device(tensor) if array is None else health_of(array)


def value_of(name: TensorId, item: Tensor, step: int, whole: bool, copy: bool = True) -> Value:
    """With its health, computed where it lives, and with its elements only if `whole`."""
    tensor = readable(item)
    if tensor is None or numpy_dtype(dtype_name(tensor)) is None:
        return Value(name, "", step, now(), dtype_name(item), (), Content.UNSUPPORTED)
    described = name, str(tensor.device), step, now(), dtype_name(tensor), tuple(tensor.shape)
    array = to_array(tensor, copy) if whole else None
    if array is None:
        return Value(*described, Content.UNSENT, health(tensor))
    return Value(*described, Content.STORED, health_of(array), array)


def _is_ordinary(tensor: Tensor) -> bool:
    """A quick yes for nearly every tensor. A no decides nothing."""
    is_eager = tensor.is_cpu or (tensor.is_cuda and not torch.cuda.is_current_stream_capturing())
    if (
        not is_eager
        or tensor.layout is not torch.strided
        or tensor.is_nested
        or tensor.is_quantized
    ):
        return False
    try:
        # With no memory, its address is only its offset.
        return tensor.data_ptr() > tensor.storage_offset() * tensor.element_size()
    except RuntimeError:
        return False


def real(tensor: Tensor) -> Tensor:
    """In a dtype that can be compared and summed."""
    if tensor.is_complex():
        parts = torch.view_as_real(tensor.resolve_conj())
        # As health counts it: NaN if either part is, and an infinity has no sign.
        return parts.abs().amax(-1) if tensor.numel() else parts
    return tensor.float() if tensor.element_size() == 1 else tensor


def _health_on_device(tensor: Tensor) -> Health:
    numbers = tensor.abs() if tensor.is_complex() else tensor
    numbers = numbers if numbers.dtype is torch.float64 else numbers.float()
    finite = numbers[numbers.isfinite()]
    tests = (
        numbers.isnan(),
        numbers.isneginf(),
        numbers.isposinf(),
        finite < 0,
        finite == 0,
        finite > 0,
    )
    counts = torch.stack([test.sum() for test in tests]).tolist()
    if not finite.numel():
        return Health(*counts)
    variance, mean = torch.var_mean(finite, correction=0)
    return Health(*counts, *torch.stack([*torch.aminmax(finite), mean, variance]).tolist())
