"""Profiles itself, then serves profiles with no probe: profiler_server.py FRAMEWORK FOLDER.

It prints what it saw as JSON, and computes for as long as FOLDER/work exists.
"""

import json
import os
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tb_debugger_plugin import profile, start_profiler_server

framework, folder = sys.argv[1], Path(sys.argv[2])

if framework == "torch":
    import torch

    def work():
        torch.ones(64, 64).tanh()

    def work_under_its_own_profiler():
        with torch.profiler.profile():
            work()

    def is_recording_in_a_child():
        if (child := os.fork()) == 0:
            torch.ones(1).cos()
            events = torch.autograd._disable_profiler().events()
            os._exit(any(event.name() == "aten::cos" for event in events))
        return os.waitpid(child, 0)[1] != 0

elif framework == "jax":
    import jax.numpy as jnp

    def work():
        jnp.tanh(jnp.ones((64, 64)))

else:
    import tensorflow as tf

    batches = iter(tf.data.Dataset.range(9).map(lambda i: tf.sin(tf.cast(i, "float32"))).repeat())
    step = tf.function(lambda x: tf.tanh(x + 1), autograph=False)

    def work():
        step(next(batches))


def refusal(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


# TensorFlow comes to find its ops too quick to trace, at its default level.
for _ in range(500 if framework == "tensorflow" else 1):
    work()
with profile(folder / "a block, é") as block:
    for _ in range(3):
        work()
    seen = {"nested": refusal(profile(folder).__enter__)}
seen |= {"files": list(map(str, block.files)), "table": str(block)}
seen["calls"] = {op.name.lower(): op.calls for op in block.ops}
seen["no folder"] = refusal(profile(block.files[0]).__enter__)
with socket.create_server(("localhost", 0)) as taken:
    seen["taken"] = refusal(start_profiler_server, taken.getsockname()[1])
if framework == "torch":
    # PyTorch crashes if a profiler starts while another warms up.
    with torch.profiler.profile(schedule=torch.profiler.schedule(wait=0, warmup=1, active=1)):
        seen["warming up"] = refusal(profile(folder).__enter__)
    with profile(folder / "ended elsewhere") as block:
        work()
        seen["child records"] = is_recording_in_a_child()
        with ThreadPoolExecutor() as pool:
            pool.submit(work_under_its_own_profiler).result()
    seen["ended elsewhere"] = str(block)
else:
    seen["port"] = start_profiler_server(0)
print("seen", json.dumps(seen))

while "port" in seen:
    if (folder / "work").exists():
        work()
    time.sleep(0.005)
