"""`jax_worker.py RANK PORT,… LOGDIR [SCENARIO…]` is one of two processes, each with two devices.

With `-` for the logdir, it trains once and attaches nothing.
"""

import functools
import json
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import task
from jax.experimental import multihost_utils
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxlib import _jax

RANK, ADDRESS = int(sys.argv[1]), f"127.0.0.1:{sys.argv[2].split(',')[0]}"
# Or gloo listens on the address of the machine's name.
_jax.make_gloo_tcp_collectives = functools.partial(
    _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
)
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(ADDRESS, 2, RANK, coordinator_bind_address=ADDRESS)


def loss_of(params, x, scale):
    y = jnp.tanh(x @ params["hidden"]) @ params["output"]
    lengths = jnp.sqrt(jnp.sum(y * y, axis=1))  # backward
    return jnp.mean(lengths * jnp.log(scale))  # forward


def updated(params, gradients):
    return jax.tree.map(lambda w, g: w - 0.1 * g, params, gradients)


def step(params, x, scale):
    loss, gradients = jax.value_and_grad(loss_of)(params, x, scale)
    return updated(params, gradients), loss


def averaging_step(params, x, scale):
    loss, gradients = jax.value_and_grad(loss_of)(params, x, scale)
    return updated(params, jax.lax.pmean(gradients, "data")), jax.lax.pmean(loss, "data")


def mesh_of(kind=AxisType.Auto):
    return jax.make_mesh((4,), ("data",), (kind,))


def own(tree):
    leaves = jax.tree.leaves(tree)
    return [np.asarray(each.addressable_shards[0].data).tobytes().hex() for each in leaves]


def train(function, mesh, fault, spec=None, faulty_step=task.FAULTY_STEP):
    def place(w, spec):
        return jax.make_array_from_callback(w.shape, NamedSharding(mesh, spec), w.__getitem__)

    weights = task.weights()
    params = {
        "hidden": place(weights["hidden"], spec or P()),
        "output": place(weights["output"], P()),
    }
    seen, rows = [], NamedSharding(mesh, P("data"))
    for number in range(task.STEPS):
        local = task.batch(RANK, number, fault, faulty_step)
        batch = [jax.make_array_from_process_local_data(rows, each) for each in local]
        params, *rest = function(params, *batch)
        seen += own((params, rest))
    return seen


def jitted(fault, **options):
    return train(jax.jit(step, donate_argnums=0), mesh_of(), fault, **options)


def explicit(fault):
    with jax.set_mesh(mesh := mesh_of(AxisType.Explicit)):
        return train(jax.jit(step), mesh, fault)


def mapped(fault):
    mesh, specs = mesh_of(), (P(), P("data"), P("data"))
    inner = jax.shard_map(averaging_step, mesh=mesh, in_specs=specs, out_specs=P())
    return train(jax.jit(inner, donate_argnums=0), mesh, fault)


def no_loss(fault):
    def silent_step(params, x, scale):
        return (updated(params, jax.grad(loss_of)(params, x, scale)),)

    return train(jax.jit(silent_step), mesh_of(), fault)


def split(fault, rest=0.0):
    """With a rest, the probe's checks keep up with the calls. Without, they may lag."""
    gradient, update = jax.jit(jax.grad(loss_of)), jax.jit(updated)

    def two_calls(params, *batch):
        gradients = gradient(params, *batch)
        time.sleep(rest)
        return (update(params, gradients),)

    return train(two_calls, mesh_of(), fault)


def pmapped(fault):
    function = jax.pmap(averaging_step, "data", donate_argnums=0)
    params = jax.pmap(lambda _: task.weights())(np.zeros(2))
    seen = []
    for number in range(task.STEPS):
        batch = [each.reshape(2, 2, *each.shape[1:]) for each in task.batch(RANK, number, fault)]
        params, loss = function(params, *batch)
        seen += own((params, loss))
    return seen


def gathered(fault):
    """Only the exchange of gradients involves the other rank."""
    gradient, update = jax.jit(jax.value_and_grad(loss_of)), jax.jit(updated)
    params, seen = jax.tree.map(jnp.asarray, task.weights()), []
    for number in range(task.STEPS):
        _, local = jax.device_get(gradient(params, *task.batch(RANK, number, fault)))
        stacked = multihost_utils.process_allgather(local)
        params = update(params, jax.tree.map(lambda g: g.mean(0), stacked))
        seen += own(params)
    return seen


def put(fault):
    """As with one device for each process, and weights that `device_put` replicates."""
    mesh = jax.sharding.Mesh(jax.devices()[::2], ("data",))
    whole = NamedSharding(mesh, P())
    params = jax.device_put(jax.tree.map(jnp.asarray, task.weights()), whole)
    function, seen = jax.jit(step, donate_argnums=0), []
    for number in range(task.STEPS):
        rows, local = NamedSharding(mesh, P("data")), task.batch(RANK, number, fault)
        params, _ = function(
            params, *(jax.make_array_from_process_local_data(rows, e) for e in local)
        )
        seen += own(params)
    return seen


def too_large(fault):
    def heavy_step(params, x, scale):
        # The compiler drops it, but a replay would have to compute it.
        jnp.zeros((1 << 15, 1 << 15)) + x[0, 0]
        return step(params, x, scale)

    return train(jax.jit(heavy_step, donate_argnums=0), mesh_of(), fault)


def distances(fault):
    """Two equal rows would spoil its gradient, and a rank that stands in for another has them."""

    def spread(params, x, scale):
        y = x @ params["hidden"]
        squares = jnp.sum((y[:, None] - y[None]) ** 2, axis=-1) + jnp.eye(len(y))
        return jnp.mean(jnp.sqrt(squares))

    def spreading_step(params, x, scale):
        return (updated(params, jax.grad(spread)(params, x, scale)),)

    return train(jax.jit(spreading_step), mesh_of(), fault)


SCENARIOS = {
    "healthy": functools.partial(jitted, ""),
    "forward": functools.partial(jitted, "forward"),
    "first_step": functools.partial(jitted, "backward", faulty_step=0),
    "sharded": functools.partial(jitted, "backward", spec=P("data")),
    "explicit": functools.partial(explicit, "forward"),
    "shard_map": functools.partial(mapped, "backward"),
    "pmap": functools.partial(pmapped, "backward"),
    "lone": functools.partial(no_loss, "forward"),
    "split": functools.partial(split, "backward"),
    "rested": functools.partial(split, "backward", rest=0.1),
    "gathered": functools.partial(gathered, "backward"),
    "put": functools.partial(put, "backward"),
    "too_large": functools.partial(too_large, "input"),
    "distances": functools.partial(distances, "input"),
}

if sys.argv[3] == "-":
    # Gloo allows the ranks only half a minute to meet for the first time.
    jnp.sum(jax.device_put(np.ones(4), NamedSharding(mesh_of(), P("data")))).block_until_ready()
    print(json.dumps(SCENARIOS["sharded"]()))
else:
    task.run(SCENARIOS, RANK, sys.argv[3], sys.argv[4:], jax.clear_caches)
