"""The training program under test: `worker.py WORKLOAD[:evaluation|:reads] MODE`."""

import contextlib
import itertools
import sys
from pathlib import Path

import torch
from torch import nn

from benchmarks.turns import serve

VOCABULARY = 1024
LENGTH = 128
WIDTH = 256
HEADS = 4
BATCHES = 16
STEPS_BEFORE_EVALUATION = 5


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.project = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )
        self.register_buffer("future", torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1))

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        scores = q @ k.transpose(-2, -1) / q.shape[-1] ** 0.5
        # An explicit mask is the probe's hard case: a non-finite tensor in each layer of each step.
        weights = scores.masked_fill(self.future, float("-inf")).softmax(dim=-1)
        x = x + self.project((weights @ v).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.position = nn.Parameter(torch.zeros(LENGTH, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(4)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY))

    def forward(self, tokens):
        return self.head(self.blocks(self.embed(tokens) + self.position)).flatten(0, 1)


def gpt():
    model = GPT()
    text = torch.randint(VOCABULARY, (BATCHES, 8, LENGTH + 1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
    return model, optimizer, text[..., :-1].contiguous(), text[..., 1:].flatten(1)


def cnn():
    def layer(inputs, outputs, stride):
        convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

    model = nn.Sequential(
        layer(3, 32, 1),
        layer(32, 64, 2),
        layer(64, 64, 1),
        layer(64, 128, 2),
        layer(128, 128, 1),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(128, 10),
    )
    images, labels = torch.randn(BATCHES, 32, 3, 32, 32), torch.randint(10, (BATCHES, 32))
    return model, torch.optim.Adam(model.parameters()), images, labels


def mlp():
    model = nn.Sequential(
        nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    )
    images, labels = torch.randn(BATCHES, 128, 784), torch.randint(10, (BATCHES, 128))
    return model, torch.optim.Adam(model.parameters()), images, labels


def llama():
    """Its ops are so small that a step is bound by launching them, as on a GPU."""
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=256,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=12,
        num_attention_heads=4,
        max_position_embeddings=16,
    )
    model, text = LlamaForCausalLM(config), torch.randint(config.vocab_size, (BATCHES, 2, 16))
    return model, torch.optim.AdamW(model.parameters(), lr=3e-4, foreach=True), text, text


WORKLOADS = {"GPT": gpt, "CNN": cnn, "MLP": mlp, "Llama": llama}


def counting_reads(counts):
    """The tests' own counter, so that both mean the same by a read."""
    sys.path.append(str(Path(__file__).parents[2] / "tests/programs/pytorch"))
    import outcomes

    return outcomes.counting_reads(counts)


def main(workload, mode):
    workload, _, variant = workload.partition(":")
    torch.set_num_threads(1)
    # Adam's moments decay into denormals, which would slow the plain step and flatter the ratios.
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    model, optimizer, all_inputs, all_labels = WORKLOADS[workload]()
    batches = itertools.cycle(zip(all_inputs, all_labels, strict=True))
    # In each step of the last turn.
    reads = [0]

    def loss_of(inputs, labels):
        if workload == "Llama":
            return model(input_ids=inputs, labels=labels).loss
        return nn.functional.cross_entropy(model(inputs), labels)

    def update(*batch):
        optimizer.zero_grad()
        loss = loss_of(*batch)
        loss.backward()
        optimizer.step()
        return loss

    step = update
    if variant == "evaluation":
        for batch in itertools.islice(batches, STEPS_BEFORE_EVALUATION):
            update(*batch)
        model.eval()
        step = torch.no_grad()(loss_of)

    def train(steps, _):
        reads.clear()
        for batch in itertools.islice(batches, steps):
            reads.append(0)
            loss = step(*batch)
        return loss.item()

    with contextlib.ExitStack() as stack:
        if mode == "detect_anomaly":
            stack.enter_context(torch.autograd.detect_anomaly())
        if variant == "reads":
            stack.enter_context(counting_reads(reads))
        serve(train, lambda: {"reads": max(reads)})


if __name__ == "__main__":
    main(*sys.argv[1:])
