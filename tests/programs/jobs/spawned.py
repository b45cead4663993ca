"""`spawned.py FOLDER RANK` starts its own ranks, with no launcher's variables."""

import sys

import ddp
import torch

from tb_debugger_plugin import attach


def work(rank, folder, faulty_rank):
    with attach(folder):
        store = f"file://{folder}/store"
        torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
        ddp.train(folder, faulty_rank)


if __name__ == "__main__":
    torch.multiprocessing.start_processes(work, tuple(sys.argv[1:]), 2, start_method="fork")
