"""`torchrun torch_cases.py FOLDER [CASE ...]` trains each case plainly, and then under `attach`.

A case is words joined by `-`: how the model is spread, what the loop does, and which fault rank 1
makes in step 3. The line of a fault has its word in a comment. Each rank writes what both runs gave
to FOLDER/CASE/RANK.json.
"""

import contextlib
import json
import runpy
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import _functional_collectives as functional
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from tb_debugger_plugin import attach, guard

STEPS, BAD_STEP = 7, 3
READS = []
counting_reads = runpy.run_path(Path(__file__).parents[1] / "pytorch/reads.py")["counting_reads"]
dist.init_process_group("gloo")
RANK, SIZE = dist.get_rank(), dist.get_world_size()
MESH = init_device_mesh("cpu", (SIZE,))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 6))
        self.head = nn.Linear(6, 6)
        self.gain = nn.Parameter(torch.ones(6))
        self.register_buffer("mask", torch.full((6, 6), float("-inf")).triu(1))
        self.register_buffer("shift", torch.rand(6))

    def forward(self, x, forward, backward, shard):
        h = self.body(x) + self.shift  # batch
        h = (h[:, None] + self.mask).softmax(-1).mean(1) + h
        h = h + torch.log(h.abs() + forward)  # forward
        h = h + torch.sqrt(h * h * backward)  # backward
        # Only the first element, which is in rank 0's shard.
        return self.head(h) + torch.sqrt(self.gain[0] * shard)  # shard


def build(words):
    torch.manual_seed(0)
    model = Net()
    if "parameter" in words and RANK == 0:
        with torch.no_grad():
            model.head.bias.sub_(9).sqrt_()  # parameter
    if "fsdp" in words:
        fully_shard(model.body, mesh=MESH)
        fully_shard(model, mesh=MESH)
    if "parallel" in words:
        parallelize_module(model.body, MESH, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    if "ddp" in words:
        model = nn.parallel.DistributedDataParallel(
            model,
            gradient_as_bucket_view="views" in words,
            static_graph="static" in words,
            find_unused_parameters="unused" in words,
        )
        if "hook" in words:
            model.register_comm_hook(None, fp16_compress_hook)
    return torch.compile(model, backend="aot_eager") if "compiled" in words else model


def share_gradients(model, words):
    gradients = [each.grad for each in model.parameters()]
    if "manual" in words:
        if "late" in words and RANK == 1:
            # So that rank 0 comes to its `zeros_like` first.
            time.sleep(0.1)
        works = [dist.all_reduce(each, async_op=True) for each in gradients]
        for work, each in zip(works, gradients, strict=True):
            torch.zeros_like(each)
            work.wait()
    if "functional" in words:
        for each in gradients:
            each.copy_(functional.all_reduce(each, "sum", dist.group.WORLD))
    if "zero" in words:
        for each in gradients:
            part = torch.empty(each.numel() // SIZE)
            dist.reduce_scatter_single(part, each.view(-1))
            dist.all_gather_single(each.view(-1), part)


def loss_of(output, words):
    if "gathered" in words:
        others = [torch.empty_like(output) for _ in range(SIZE)]
        dist.all_gather(others, output.detach())
        output = output - torch.cat(others).mean(0)
    if "ring" in words:
        theirs = torch.empty_like(output)
        sending = dist.isend(output.detach(), (RANK + 1) % SIZE)
        dist.recv(theirs, (RANK - 1) % SIZE)
        sending.wait()
        output = output - theirs.mean(0)
    if "thread" in words:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(dist.all_reduce, torch.ones(2)).result()
    if "metric" in words:
        total = output.detach().mean() * torch.zeros(2).log().sum().sin()
        dist.all_reduce(total)
        dist.barrier()
    return output.square().mean()


def train(words, guarded):
    model = build(words)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, foreach="parallel" not in words)
    scaler = torch.amp.GradScaler("cpu", enabled="scaler" in words)
    batches, losses = torch.Generator().manual_seed(RANK), []

    def step(x, knobs, updates):
        if "behind" in words and RANK == 1:
            # So that rank 0's collectives end on another thread, after it has moved on.
            time.sleep(0.05)
        waits = "accumulate" in words and "ddp" in words and not updates
        with model.no_sync() if waits else contextlib.nullcontext():
            loss = loss_of(model(x, *knobs), words)
            scaler.scale(loss).backward()
        if updates:
            update()
        return loss.item()

    def update():
        share_gradients(model, words)
        for each in model.parameters() if "clean" in words else ():
            getattr(each.grad, "_local_tensor", each.grad).nan_to_num_(0, 0, 0)
        is_clipped = words & {"clip", "skip"}
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0) if is_clipped else None
        if "skip" not in words or norm.isfinite():
            scaler.step(optimizer)
            scaler.update()
        optimizer.zero_grad()

    step = guard(step) if guarded else step
    for number in range(STEPS):
        is_bad = number == BAD_STEP and (RANK == 1 or "everywhere" in words)
        faults = words if is_bad else set()
        x = torch.randn(4, 6, generator=batches)
        if "batch" in faults:
            x.numpy()[2, 1] = float("nan")
        knobs = (
            (-99.0 if "forward" in faults else 1.0),
            *(float(each not in faults) for each in ("backward", "shard")),
        )
        updates = "accumulate" not in words or number % 2 == 0
        READS.append(0)
        with counting_reads(READS) if "counted" in words else contextlib.nullcontext():
            losses.append(step(x, torch.tensor(knobs), updates))
        if "optimizer" in faults:
            with torch.no_grad():
                weight = list(model.parameters())[-1]
                getattr(weight, "_local_tensor", weight).sub_(9).log_()  # optimizer
    return losses


def counted(words, guarded):
    before = dist.group.WORLD._get_sequence_number_for_group()
    losses = train(words, guarded)
    return repr(losses), dist.group.WORLD._get_sequence_number_for_group() - before


for case in sys.argv[2:]:
    folder, words = Path(sys.argv[1], case), set(case.split("-"))
    # It fills new memory with NaN, which the allocator may do by chance.
    torch.use_deterministic_algorithms("dirty" in words)
    plain = counted(words, guarded=False)
    torch.compiler.reset() if "compiled" in words else None
    with attach(folder):
        debugged = counted(words, guarded="guard" in words)
    (folder / f"{RANK}.json").write_text(
        json.dumps({"plain": plain, "debugged": debugged, "reads": READS[-2:]})
    )
dist.destroy_process_group()
