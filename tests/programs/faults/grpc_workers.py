"""Forked loader workers fetch their samples by gRPC, from the echo server at the given port."""

import os
import sys

import torch


def grpc_settings():
    return {name: text for name, text in os.environ.items() if name.startswith("GRPC_")}


class Remote(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        import grpc

        options = [("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(f"127.0.0.1:{sys.argv[1]}", options) as channel:
            return torch.tensor(list(channel.unary_unary("/Echo/echo")(b"1234", timeout=20))) / 50


before = grpc_settings()
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(3):
    for x in torch.utils.data.DataLoader(
        Remote(), 2, num_workers=1, timeout=30, multiprocessing_context="fork"
    ):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
assert grpc_settings() == before
assert "grpc" not in sys.modules
