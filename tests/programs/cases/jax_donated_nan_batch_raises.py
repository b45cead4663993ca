"""A blank CSV cell reaches a step that donates its state, and the trainer raises on the loss."""
# expect: phase=input op=input step=6 exit=1
import io
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax


class Trainer:
    def __init__(self, width):
        self.tx = optax.rmsprop(1e-2)
        params = {"w": jnp.zeros(width), "b": jnp.zeros(())}
        self.state = (params, self.tx.init(params))
        self._step = jax.jit(self._update, donate_argnames="state")

    def _update(self, state, x, y):
        def loss_fn(p):
            logits = x @ p["w"] + p["b"]  # culprit
            return optax.sigmoid_binary_cross_entropy(logits, y).mean()

        params, opt_state = state
        loss, grads = jax.value_and_grad(loss_fn)(params)
        updates, opt_state = self.tx.update(grads, opt_state)
        return (optax.apply_updates(params, updates), opt_state), loss

    def fit(self, table):
        for step, rows in enumerate(np.split(table, 10)):
            self.state, loss = self._step(self.state, rows[:, :-1], rows[:, -1])  # culprit
            print(f"step {step} loss {loss:.4f}")
            if not math.isfinite(loss):
                raise FloatingPointError(f"loss is {loss} at step {step}")


rng = np.random.default_rng(0)
cells = [[f"{v:.3f}" for v in row] + [str(int(row[0] > 0))] for row in rng.normal(size=(80, 4))]
cells[51][2] = ""
text = "\n".join(",".join(row) for row in cells)
table = np.genfromtxt(io.StringIO(text), delimiter=",", dtype="float32")  # culprit
trainer = Trainer(4)
try:
    trainer.fit(table)
finally:
    print("finite" if np.isfinite(trainer.state[0]["w"]).all() else "non-finite")
