"""Uses of the private interfaces of `torch.distributed`, DDP and FSDP."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tb_debugger_plugin.messages.graph import Stack
from tb_debugger_plugin.probes.support.patches import Patches
from tb_debugger_plugin.probes.torch.internals import schema

_C: Any = torch._C
_c10d: Any = torch.distributed.distributed_c10d if torch.distributed.is_available() else None
# Its `scale` does not call that of `GradScaler`.
SHARDED_SCALER = "torch.distributed.fsdp.sharded_grad_scaler", "ShardedGradScaler"
# These methods learn a stage's shapes by running it on memory that nothing has filled.
PIPELINE_STAGE = "torch.distributed.pipelining.stage", "PipelineStage"
SHAPE_INFERENCE = "_prepare_forward_infra", "_prepare_backward_infra"
_DISTRIBUTED_TENSORS = ("DTensor", "AsyncCollectiveTensor")


def unwraps_itself(types: Sequence[type]) -> bool:
    """Whether one of them turns an op into ops on plain tensors, and into collectives."""
    return any(each.__name__ in _DISTRIBUTED_TENSORS for each in types)


def is_sharded(module: torch.nn.Module) -> bool:
    """Whether other ranks hold a part of its own parameters."""
    # FSDP2, the first FSDP, tensor parallelism, and DeepSpeed's third stage.
    return not vars(module).keys().isdisjoint(("_is_fsdp_managed_module", "_is_root")) or any(
        type(each).__name__ == "DTensor" or hasattr(each, "ds_id")
        for each in module._parameters.values()
    )


def has_group() -> bool:
    """Each step asks, and `is_initialized` takes five calls to say the same."""
    return _c10d is not None and _c10d._world.default_pg is not None


def world_size() -> int:
    return torch.distributed.get_world_size() if has_group() else 1


def data_parallel_size(module: torch.nn.Module) -> int | None:
    """Among how many ranks it divides the data. 0 if it is spread in another way, or in several.

    None if it is no wrapper, and has no sharded parameter of its own.
    """
    if isinstance(module, torch.nn.parallel.DistributedDataParallel):
        return int(module.process_group.size())
    own: list[Any] = [x for x in module._parameters.values() if type(x).__name__ == "DTensor"]
    if not own:
        return None
    is_plain = "_is_fsdp_managed_module" in vars(module) and own[0].device_mesh.ndim == 1
    return int(own[0].device_mesh.size()) if is_plain else 0


def is_for_data_parallelism(stack: Stack) -> bool:
    """Whether a collective in a model's call is one of DDP's, FSDP's or a batch norm's."""
    files = [each.file.replace("\\", "/") for each in stack]
    parts = "/torch/distributed/fsdp/_", "/torch/nn/modules/_functions.py"
    return is_in_ddp(stack) or any(part in file for file in files for part in parts)


def default_group_setter() -> tuple[Any, str]:
    """What `init_process_group` ends in, as (module, attribute)."""
    return torch.distributed.distributed_c10d, "_update_default_pg"


def set_once(key: str, text: str) -> str:
    """What the default group's store holds under the key: this text, unless another came first."""
    store: Any = torch.distributed.distributed_c10d._get_default_store()
    return str(store.compare_set(key, "", text).decode())


def group_timeout() -> float:
    """In seconds. Zero for a back end that does not tell."""
    group: Any = torch.distributed.group.WORLD
    seconds = []
    for device in group._device_types:
        with contextlib.suppress(AttributeError, RuntimeError):
            seconds.append(group._get_backend(device).options._timeout.total_seconds())
    return float(min(seconds, default=0))


def rank_in(group: Any) -> int:
    """The group is as an operator gets it: boxed, or by name."""
    if isinstance(group, str):
        group = _C._distributed_c10d._resolve_process_group(group)
    elif isinstance(group, torch.ScriptObject):
        group = _C._distributed_c10d.ProcessGroup.unbox(group)
    return int(group.rank())


def finished(operator: Any, bound: Mapping[str, Any]) -> Any:
    """What a collective in place returns, with a handle that has nothing to wait for."""
    work = _C._distributed_c10d.FakeWork().boxed()
    return (None, work, (next(iter(bound.values())), work))[len(schema(operator).returns)]


def is_in_ddp(stack: Stack) -> bool:
    """Whether DDP itself made the call, as when it broadcasts the buffers."""
    return bool(stack) and stack[-1].file == torch.nn.parallel.distributed.__file__


def bypass_ddp(patches: Patches) -> None:
    """Have DDP only call its module. Its reducer then ignores the backward pass."""

    def move_inputs(ddp: Any, *inputs: Any, **named: Any) -> Any:
        if not ddp.device_ids:
            return inputs, named
        moved, moved_named = ddp.to_kwargs(inputs, named, ddp.device_ids[0])
        return (moved[0], moved_named[0]) if moved else ((), {})

    wrapper = torch.nn.parallel.DistributedDataParallel
    patches.wrap(wrapper, "_pre_forward", lambda _: move_inputs)
    patches.wrap(wrapper, "_post_forward", lambda _: lambda ddp, output: output)
