"""A logarithm whose kernel writes without PyTorch's dispatcher."""

import torch
import triton
import triton.language as tl

BLOCK = 256


@triton.jit
def _log(source, target, count, block: tl.constexpr):
    offsets = tl.program_id(0) * block + tl.arange(0, block)
    inside = offsets < count
    tl.store(target + offsets, tl.log(tl.load(source + offsets, mask=inside)), mask=inside)


class Log(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        out = torch.empty_like(x)
        _log[(triton.cdiv(x.numel(), BLOCK),)](x, out, x.numel(), block=BLOCK)
        return out

    @staticmethod
    def backward(ctx, gradient):
        return gradient / ctx.saved_tensors[0]
