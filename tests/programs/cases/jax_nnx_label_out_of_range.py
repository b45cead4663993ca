"""One label equals the number of classes. Pattern from google-deepmind/optax#1185."""
# expect: phase=forward op=gather|take|select step=4
import numpy as np
import optax
from flax import nnx


class Classifier(nnx.Module):
    def __init__(self, rngs):
        self.hidden = nnx.Linear(6, 16, rngs=rngs)
        self.drop = nnx.Dropout(0.1, rngs=rngs)
        self.head = nnx.Linear(16, 4, rngs=rngs)

    def __call__(self, x):
        return self.head(self.drop(nnx.gelu(self.hidden(x))))


def loss_fn(model, x, labels):
    logits = model(x)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)  # culprit
    return losses.mean()


@nnx.jit
def train_step(model, optimizer, x, labels):
    loss, grads = nnx.value_and_grad(loss_fn)(model, x, labels)
    optimizer.update(model, grads)
    return loss


rng = np.random.default_rng(0)
inputs = rng.normal(size=(7, 16, 6)).astype("float32")
labels = inputs[..., :4].argmax(-1)
labels[4, 10] = 4  # from a file that counts classes from one
model = Classifier(nnx.Rngs(0))
optimizer = nnx.Optimizer(model, optax.adamw(1e-2), wrt=nnx.Param)
losses = []
for step in range(7):
    losses.append(float(train_step(model, optimizer, inputs[step], labels[step])))
    print(f"step {step} loss {losses[-1]:.4f}")

print("finite" if np.isfinite(losses).all() else "non-finite")
