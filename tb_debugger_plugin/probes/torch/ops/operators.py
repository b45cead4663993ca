"""What we know of each of PyTorch's operators, worked out once from its schema."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.ops.collectives import Collective
from tb_debugger_plugin.tensors import index_maps


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# They compute nothing, or nothing that is there yet.
_SILENT = _names(
    "_local_scalar_dense _unsafe_view _efficientzerotensor set resize resize_as record_stream "
    "t transpose squeeze unsqueeze as_strided detach is_same_size equal is_nonzero sym_size"
)
# A collective's tensors are not filled yet when it returns, so they are looked at later.
_SILENT_NAMESPACES = _names(
    "profiler prim inductor c10d c10d_functional _c10d_functional _c10d_functional_autograd "
    "_dtensor"
)
# Declared as views, but they may copy. They reach us whole only under `inference_mode`.
_MAY_COPY = _names("to reshape reshape_as flatten ravel contiguous")
_MOVERS = (_MAY_COPY - {"to"}) | _names(
    "cat stack index index_select gather take embedding repeat repeat_interleave flip roll triu "
    "tril constant_pad_nd masked_select masked_scatter index_put _index_put_impl index_copy "
    "index_fill scatter slice_scatter select_scatter slice_backward select_backward diag_embed "
    "sort topk max_pool2d_with_indices max_pool3d_with_indices _unsafe_index "
    "split_with_sizes_copy all_gather_copy_in"
)
_COPIES = _names(
    "clone copy to _to_copy fill masked_fill where scalar_tensor full full_like new_full"
)
# Finite in, finite out. They need no check unless an input is known to be non-finite.
_TAME = (_MOVERS - _names("constant_pad_nd index_fill scatter index_put _index_put_impl")) | _names(
    "clone relu threshold_backward tanh sigmoid neg abs sign zero zeros zeros_like ones ones_like "
    "new_zeros new_ones rand randn rand_like randn_like bernoulli uniform gelu silu lerp "
    "max_pool2d_with_indices_backward hardtanh"
)
_UNINITIALIZED = _names("empty empty_like empty_strided new_empty new_empty_strided empty_permuted")
# Those by which a program can test for NaN or infinity.
_COMPARISONS = _names("isnan isinf isposinf isneginf isfinite eq ne lt")
_ARRIVALS = _names("lift_fresh lift_fresh_copy")
# Their first argument gives a shape or a place, and its elements are not read.
_IGNORES_FIRST = _names("copy fill zero normal uniform bernoulli random exponential")
# In place, they destroy the evidence of what they are likely to do, so it is copied first.
_FRAGILE = _names(
    "log log2 log10 log1p sqrt rsqrt exp expm1 pow div reciprocal acos asin atanh acosh logit"
)
_PRODUCTS = {
    "mm": ("self", "mat2"),
    "bmm": ("self", "mat2"),
    "matmul": ("self", "other"),
    "addmm": ("mat1", "mat2"),
    "baddbmm": ("batch1", "batch2"),
}
_ALONG = re.compile(r"softmax|^(sum|mean|prod|a?max|a?min|std|var|logsumexp|cum\w+|\w*norm)$")
# With no `dim`, or unless their `reduction` is none, these make one number of all elements.
_TOTALS = _names("sum mean prod max min amax amin std var norm linalg_vector_norm dot")
_LOSSES = _names(
    "mse_loss smooth_l1_loss huber_loss binary_cross_entropy binary_cross_entropy_with_logits"
)
_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
_DECORATION = re.compile(r"^_?(foreach_|fused_|native_|safe_)*|(_forward|_legit\w*)$")
_FUNCTIONS = {"to": "cast", "to_copy": "cast", "linalg_vector_norm": "norm", "true_divide": "div"}


class Operator:
    """The hot path reads these fields at every op."""

    __slots__ = (
        *("arrives", "bare", "call", "carries", "fragile", "function", "listwise", "names"),
        *("pointwise", "real", "silent", "tame", "type", "uninitialized", "unread", "written"),
        *("aliases", "collective", "draws", "fetches", "opaque", "only_reads", "is_label"),
        *("compares", "scratch"),
    )

    def __init__(self, real: Any) -> None:
        # Held, so that its id is never reused.
        self.real = real
        self.call: Callable[..., Any] = internals.direct_call(real)
        opaque = self.opaque = isinstance(real, internals.HigherOrderOperator)
        schema = None if opaque else internals.schema(real)
        arguments = schema.arguments if schema else []
        namespace, _, name = (schema.name if schema else real.name()).rpartition("::")
        self.type = f"{namespace}.{name}" if namespace else name
        base = name if name.endswith("__") else name.removesuffix("_")
        self.bare = base.strip("_")
        function = _DECORATION.sub("", base)
        self.function = _FUNCTIONS.get(function, function)
        self.names = tuple(argument.name for argument in arguments)
        self.listwise = base.startswith(("_foreach_", "_fused_ada", "_fused_sgd", "_amp_foreach_"))
        self.pointwise = (
            base in _COPIES
            or (base == "normal" and "size" not in self.names)
            or (self.listwise and self.function not in ("norm", "max"))
            or torch.Tag.pointwise in getattr(real, "tags", ())
        )
        self.carries = base in _MOVERS or base in _COPIES or base == "add"
        self.tame = base in _TAME
        self.draws = torch.Tag.nondeterministic_seeded in getattr(real, "tags", ())
        self.arrives = base in _ARRIVALS
        # It gives a number to Python. `numpy` shows only as `detach`.
        self.fetches = base in ("_local_scalar_dense", "is_nonzero", "item", "detach")
        self.compares = base in _COMPARISONS
        self.uninitialized = base in _UNINITIALIZED
        # The slots of outputs that it fills only in part, so the rest is whatever the memory held.
        self.scratch = (1,) if base == "_ctc_loss" else ()

        # Batch normalization updates its running statistics without declaring it.
        undeclared = "norm" in name and "backward" not in name
        self.written = tuple(
            (position, argument.name)
            for position, argument in enumerate(arguments)
            # A fused optimizer declares its gradients written, but at most unscales them.
            if (argument.alias_info and argument.alias_info.is_write and argument.name != "grads")
            or (undeclared and argument.name.startswith("running_"))
        )
        ignores_first = base in _IGNORES_FIRST or base.endswith("_like") or base.startswith("new_")
        # `normal(mean, std)` and `bernoulli(self)` draw from what they are given.
        ignores_first &= self.names[:1] == ("self",) and (base != "bernoulli" or "p" in self.names)
        self.unread = {argument.name for argument in arguments if argument.is_out}
        self.unread.update(self.names[:1] if ignores_first else ())
        is_routine = self.listwise and self.function == "div"
        self.fragile = bool(self.written) and self.function in _FRAGILE and not is_routine
        is_view = not opaque and real.is_view and not (self.arrives or base in _MAY_COPY)
        self.silent = is_view or base in _SILENT or namespace in _SILENT_NAMESPACES
        self.is_label = namespace == "profiler"
        # It gives another tensor for the memory of its first argument.
        self.aliases = is_view or base in ("_unsafe_view", "t", "transpose", "squeeze", "unsqueeze")
        self.collective = Collective.of(namespace, name)
        # Its results follow from its arguments, and it changes none of those.
        self.only_reads = not (self.written or self.uninitialized or opaque)
        if base == "all_gather_copy_in":
            self.unread.add("all_gather_output")

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        names = self.names or [f"argument_{i}" for i in range(len(args))]
        return {**dict(zip(names, args, strict=False)), **kwargs}

    def results(self, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any) -> list[Any]:
        """What it returned, then what else it wrote. A place in this list is an output's slot."""
        results = list(out) if isinstance(out, tuple | list) else [] if out is None else [out]
        if self.bare == "all_gather_copy_in":
            # FSDP's whole buffer, of which the other ranks' parts are not written yet.
            del results[1:]
        for position, name in self.written:
            item = args[position] if position < len(args) else kwargs.get(name)
            if isinstance(item, list | tuple):
                results += item
            elif item is not None and not any(item is each for each in results):
                results.append(item)
        return results

    def with_tensors(self, args: Sequence[Any]) -> list[Any]:
        """A mode gets a number for a tensor that wraps one, as a TorchScript constant does."""
        wanted = [] if self.opaque else internals.schema(self.real).arguments
        return [
            torch.tensor(item, dtype=_DTYPES[type(item)], device="cpu")
            if type(item) in _DTYPES and isinstance(each.type, torch.TensorType)
            else item
            for item, each in zip(args, wanted, strict=False)
        ]

    def is_async(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Whether it is a copy that may land after it has returned."""
        return bool(kwargs.get("non_blocking") or (self.bare == "copy" and args[2:] == (True,)))

    def index_map(self, bound: Mapping[str, Any]) -> index_maps.IndexMap:
        base = self.bare
        if any(
            isinstance(x, torch.Tensor) and x.layout is not torch.strided for x in bound.values()
        ):
            # The stored values of two sparse tensors do not line up.
            return index_maps.IndexMap()
        if base == "where":
            return index_maps.Selected("condition", "self", "other")
        if base == "masked_fill":
            return index_maps.Selected("mask", "value", "self")
        if self.pointwise:
            return index_maps.Pointwise()
        if base in _PRODUCTS:
            return index_maps.Product(*_PRODUCTS[base])
        if self.function == "batch_norm":
            return index_maps.PerChannel()
        if self.function in ("layer_norm", "rms_norm") and "normalized_shape" in bound:
            return index_maps.Along(tuple(range(-len(bound["normalized_shape"]), 0)))
        if base == "mv":
            return index_maps.Contracted("self", "vec", (0, None), (None,))
        if base in _MOVERS:
            return _move(base, bound)
        axes = bound.get("dim")
        if _ALONG.search(self.function) and axes not in (None, []):
            return index_maps.Along((axes,) if isinstance(axes, int) else tuple(axes or ()))
        is_whole = base in _TOTALS or (base in _LOSSES and bound.get("reduction") != 0)
        return index_maps.Whole() if is_whole else index_maps.IndexMap()


def _dense_shape(item: Any) -> index_maps.Shape | None:
    """None for a sparse, nested or sharded tensor, whose stored elements have other positions."""
    if not isinstance(item, torch.Tensor):
        # On a tape, a reference with a view stands for each tensor.
        view = getattr(item, "view", None)
        return None if view is None else tuple(view.shape)
    is_plain = type(item) in (torch.Tensor, torch.nn.Parameter) and not item.is_nested
    return tuple(item.shape) if is_plain and item.layout is torch.strided else None


def _move(base: str, bound: Mapping[str, Any]) -> index_maps.IndexMap:
    if base == "stack" and None not in map(_dense_shape, bound["tensors"]):
        return index_maps.Stacked(bound.get("dim", 0))
    if base == "cat":
        return index_maps.joined(
            bound.get("dim", 0), [_dense_shape(each) or () for each in bound["tensors"]]
        )
    if base == "flip" and (shape := _dense_shape(bound["self"])):
        return index_maps.flipped(shape, bound["dims"])
    return index_maps.Moved()


# By the operator's id, since hashing an operator runs Python code.
KNOWN: dict[int, Operator] = {}


def learn(real: Any) -> Operator:
    operator = KNOWN[id(real)] = Operator(real)
    return operator
