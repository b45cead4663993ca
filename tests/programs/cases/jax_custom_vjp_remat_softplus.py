"""A checkpointed block uses a softplus whose hand-written backward rule overflows."""
# expect: phase=backward op=exp step=5
import jax
import jax.numpy as jnp
import numpy as np
import optax


@jax.custom_vjp
def softplus(x):
    return jnp.logaddexp(x, 0.0)


def softplus_fwd(x):
    return softplus(x), x


def softplus_bwd(x, g):
    grown = jnp.exp(x)  # culprit
    return (g * grown / (1.0 + grown),)


softplus.defvjp(softplus_fwd, softplus_bwd)


@jax.checkpoint
def block(layer, h):
    return softplus(h @ layer["w"] + layer["b"])


def objective(layers, x, y):
    for layer in layers[:-1]:
        x = block(layer, x)
    return optax.huber_loss(x @ layers[-1]["w"] + layers[-1]["b"], y).mean()


def main():
    rng = np.random.default_rng(2)
    layers = [
        {"w": jnp.asarray(rng.normal(0, 0.4, (m, n)), jnp.float32), "b": jnp.zeros(n)}
        for m, n in [(4, 10), (10, 10), (10, 1)]
    ]
    tx = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(3e-3))
    opt_state = tx.init(layers)

    @jax.jit
    def update(layers, opt_state, x, y):
        loss, grads = jax.value_and_grad(objective)(layers, x, y)
        deltas, opt_state = tx.update(grads, opt_state, layers)
        return optax.apply_updates(layers, deltas), opt_state, loss

    data = rng.normal(size=(8, 16, 4)).astype("float32")
    data[5, 9] *= 500
    for step, x in enumerate(data):
        layers, opt_state, loss = update(layers, opt_state, x, np.sin(x[:, :1]))
        print(f"step {step} loss {loss:.4f}")
    ok = all(np.isfinite(t).all() for t in jax.tree.leaves((loss, layers)))
    print("finite" if ok else "non-finite")


if __name__ == "__main__":
    main()
