import functools

import jax
import jax.numpy as jnp
import task


def loss_of(params, x, weights):
    print("side effect")
    p = jax.nn.sigmoid(x @ params["w"]) * weights
    logp = jnp.log(p)
    return -logp.mean()


@functools.partial(jax.jit, donate_argnums=0)
def train_step(params, x, weights):
    loss, gradients = jax.value_and_grad(loss_of)(params, x, weights)
    return {"w": params["w"] - task.RATE * gradients["w"]}, loss


params = {"w": jnp.array(task.FIRST_W)}
for x, weights in task.batches():
    params, loss = train_step(params, x, weights)
    print("loss", float(loss))
