"""A served Gaussian process with no jitter meets a request that repeats a location. As in dfm/tinygp#48."""
# expect: phase=forward op=cholesky|select step=3
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve


def rbf(a, b):
    return jnp.exp(-2.0 * (a[:, None] - b[None, :]) ** 2)


def posterior_mean(seen_at, seen, query):
    factor = jnp.linalg.cholesky(rbf(seen_at, seen_at))  # culprit
    return rbf(query, seen_at) @ cho_solve((factor, True), seen)


predict = jax.jit(jax.vmap(posterior_mean, in_axes=(0, 0, None)))

rng = np.random.default_rng(0)
places = (np.arange(5) + rng.uniform(-0.2, 0.2, size=(6, 4, 5))).astype("float32")
places[3, 2, 1] = places[3, 2, 0]
query = jnp.linspace(0, 4, 7)
answers = []
for step, request in enumerate(places):
    answers.append(np.asarray(predict(request, np.sin(request), query)))
    print(f"step {step} mean {answers[-1].mean():.4f}")

print("finite" if np.isfinite(answers).all() else "non-finite")
