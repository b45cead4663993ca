"""A matrix that starts as the identity is made orthogonal by an SVD, whose gradient needs distinct singular values. Pattern from jax-ml/jax#8732."""
# expect: phase=backward op=div step=0
import jax
import jax.numpy as jnp
import numpy as np

rng = np.random.default_rng(0)
source, target = rng.normal(size=(2, 32, 4)).astype("float32")


def loss_fn(matrix):
    left, _, right = jnp.linalg.svd(matrix, full_matrices=False)  # culprit
    return jnp.mean((source @ (left @ right) - target) ** 2)


@jax.jit
def train_step(matrix):
    loss, grad = jax.value_and_grad(loss_fn)(matrix)
    return matrix - 0.1 * grad, loss


matrix = jnp.eye(4)
for step in range(4):
    matrix, loss = train_step(matrix)
    print(f"step {step} loss {loss:.4f}")
print("finite" if jnp.isfinite(matrix).all() else "non-finite")
