"""Each function's name begins with the rule that it breaks, or with `healthy`."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

STEPS = 10
rng = np.random.default_rng(0)
X = rng.normal(size=(40, 16, 6)).astype("float32")
LABELS, Y = X[..., :3].argmax(-1), X[..., 0] - X[..., 1]
TOKENS = rng.integers(0, 20, (40, 4, 10))
cross_entropy = optax.softmax_cross_entropy_with_integer_labels


def weights(outputs=3, dtype=np.float32):
    draw = np.random.default_rng(1).normal
    arrays = {"w1": draw(size=(6, 24)), "b1": np.zeros(24), "w2": draw(size=(24, outputs))}
    return {name: jnp.asarray((0.3 * each).astype(dtype)) for name, each in arrays.items()}


def hidden(params, x):
    return jax.nn.relu(x @ params["w1"] + params["b1"])


def mlp(params, x):
    return hidden(params, x) @ params["w2"]


def classify(params, x, y):
    return cross_entropy(mlp(params, x), y).mean()


def train(loss, params=None, optimizer=None, x=X, y=LABELS, steps=STEPS, jit=True, keep=True):
    params, optimizer = params or weights(), optimizer or optax.adam(1e-2)
    state = optimizer.init(params)

    def step(params, state, x, y):
        value, grads = jax.value_and_grad(loss)(params, x, y)
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state, value

    step = jax.jit(step, donate_argnums=(0, 1) if keep else ()) if jit else step
    for i in range(steps):
        new, state, _ = step(params, state, x[i], y[i])
        params = new if keep else params


def double_activation_softmax():
    train(lambda p, x, y: cross_entropy(jax.nn.softmax(mlp(p, x)), y).mean())


def loss_broadcast_column():
    train(lambda p, x, y: jnp.mean((mlp(p, x) - y) ** 2), weights(1), y=Y)


def _cut(p, x, y):
    return cross_entropy(jax.lax.stop_gradient(hidden(p, x)) @ p["w2"], y).mean()


def no_gradient_stopped():
    train(_cut)


def no_gradient_eager():
    train(_cut, optimizer=optax.sgd(0.1), jit=False, steps=5)


def healthy_stopped_and_masked():
    labels = {"w1": "frozen", "b1": "frozen", "w2": "trained"}
    rules = {"frozen": optax.set_to_zero(), "trained": optax.adam(1e-2)}
    train(_cut, optimizer=optax.multi_transform(rules, labels))


def healthy_stopped_after_training():
    train(_cut, {**weights(), "b1": jnp.asarray(X[0, :4].ravel() / 10)}, steps=5)


def healthy_loss_weight_that_is_raised():
    y = [(each, np.float32(1 if i < 12 else 1000)) for i, each in enumerate(LABELS)]
    train(lambda p, x, y: y[1] * classify(p, x, y[0]), y=y, steps=14)


def healthy_eager_loss_weight_that_is_raised():
    weight = iter([1.0] * 11 + [1000.0] * 2)
    train(lambda *x: next(weight) * classify(*x), optimizer=optax.sgd(1e-5), steps=13, jit=False)


def loss_spike_eager():
    x = X * np.float32(np.where(np.arange(40) == 11, 1000, 1))[:, None, None]
    train(classify, optimizer=optax.sgd(1e-5), x=x, steps=13, jit=False)


def healthy_target_network():
    def loss(p, x, y):
        target = jax.lax.stop_gradient(mlp(p["target"], -x).max(-1))
        return jnp.mean((mlp(p["online"], x)[:, 0] - y - 0.9 * target) ** 2)

    train(loss, {"online": weights(), "target": weights()}, y=Y)


def not_updated_result_dropped():
    train(classify, steps=24, keep=False)


def healthy_timing_loop():
    train(
        classify,
        x=[jnp.asarray(X[0])] * 24,
        y=[jnp.asarray(LABELS[0])] * 24,
        steps=24,
        optimizer=optax.sgd(0.1),
        keep=False,
    )


def healthy_accumulation():
    train(classify, optimizer=optax.MultiSteps(optax.adam(1e-2), 32), steps=40)


def update_lost_bfloat16():
    train(classify, weights(dtype=jnp.bfloat16), optax.adam(1e-5))


def healthy_warm_up_in_bfloat16():
    train(classify, weights(dtype=jnp.bfloat16), optax.adam(optax.linear_schedule(0, 1e-2, 5000)))


def dead_layer_negative_bias():
    train(classify, {**weights(), "b1": jnp.full(24, -3.5)}, optax.adamw(1e-3))


def loss_spike_sentinel():
    y = Y.copy()
    y[20, 5] = -9999
    train(lambda p, x, y: jnp.mean((mlp(p, x)[:, 0] - y) ** 2), weights(1), y=y, steps=24)


def _converged(error):
    """One target is off by so much, long after the loss has fallen to nearly nothing."""
    x = np.random.default_rng(2).normal(size=(500, 16, 7)).astype("float32")
    x, y = x[..., :6], x[..., 0] + 0.002 * x[..., 6]
    y[490, 3] += error
    start = {"w": jnp.full(6, 0.1)}
    train(lambda p, x, y: jnp.mean((x @ p["w"] - y) ** 2), start, optax.sgd(0.1), x, y, steps=500)


def healthy_hard_sample_long_after_convergence():
    _converged(8)


def loss_spike_long_after_convergence():
    _converged(-99)


def batch_mixing_softmax_along_the_batch():
    def loss(p, x, y):
        return -jnp.mean(jax.nn.one_hot(y, 3) * jax.nn.log_softmax(mlp(p, x), axis=0))

    train(loss)


def healthy_recurrence_with_time_first():
    def loss(p, x, y):
        _, states = jax.lax.scan(lambda h, x: (h + x, h), jnp.zeros((4, 24)), hidden(p, x))
        return jnp.mean((states.sum(-1) - y) ** 2)

    x, y = X.reshape(4, 40, 4, 6), Y.reshape(4, 40, 4)
    train(loss, optimizer=optax.sgd(1e-6), x=x, y=y, steps=1)


class Language(nn.Module):
    is_causal: bool

    @nn.compact
    def __call__(self, tokens):
        x = nn.Embed(20, 8)(tokens)
        mask = nn.make_causal_mask(tokens) if self.is_causal else None
        return nn.Dense(20)(x + nn.MultiHeadDotProductAttention(2)(x, mask=mask))


def _language(is_causal, shift):
    model = Language(is_causal)
    shapes = jax.eval_shape(model.init, jax.random.key(0), TOKENS[0])
    params = jax.tree.map(lambda x: jnp.asarray(0.3 * rng.normal(size=x.shape), x.dtype), shapes)
    x, y = TOKENS[..., :-1], TOKENS[..., shift : shift + 9]
    train(
        lambda p, x, y: cross_entropy(model.apply(p, x), y).mean(), params, optax.sgd(0.1), x, y, 2
    )


def future_leak_no_mask():
    _language(is_causal=False, shift=1)


def label_shift_none():
    _language(is_causal=True, shift=0)


class Net(nnx.Module):
    def __init__(self, rngs):
        self.first, self.last = nnx.Linear(6, 24, rngs=rngs), nnx.Linear(24, 3, rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(24, rngs=rngs), nnx.Dropout(0.2, rngs=rngs)

    def __call__(self, x):
        return self.last(self.dropout(nnx.relu(self.norm(self.first(x)))))


def wrong_mode_nnx_left_in_eval():
    model = Net(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adamw(1e-2), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer, x, y):
        optimizer.update(model, nnx.grad(lambda m: cross_entropy(m(x), y).mean())(model))

    model.eval()
    for i in range(STEPS):
        step(model, optimizer, X[i], LABELS[i])


class Dropping(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(3)(nn.Dropout(0.2, deterministic=not train)(nn.Dense(24)(x)))


def _linen(is_training):
    model = Dropping()
    params = model.init(jax.random.key(0), X[0], False)

    @jax.jit
    def step(params, count, x, y):
        rngs = {"dropout": jax.random.fold_in(jax.random.key(0), count)}
        grads = jax.grad(
            lambda p: cross_entropy(model.apply(p, x, is_training, rngs=rngs), y).mean()
        )
        return jax.tree.map(lambda p, g: p - 0.1 * g, params, grads(params))

    for i in range(STEPS):
        params = step(params, i, X[i], LABELS[i])


def wrong_mode_linen_deterministic():
    _linen(is_training=False)


def healthy_linen_with_a_folded_key():
    _linen(is_training=True)


def _noisy(params, x, y, key):
    return classify(params, x + jax.random.normal(key, x.shape), y)


def healthy_sweep_of_one_step_for_each_rate():
    @jax.jit
    def trial(params, rate, x, y, key):
        grads = jax.grad(_noisy)(params, x, y, key)
        return jax.tree.map(lambda p, g: p - rate * g, params, grads)

    for rate in 0.001, 0.01, 0.1, 0.3:
        trial(weights(), rate, X[0], LABELS[0], jax.random.key(0))


def key_reuse_in_micro_batches():
    params, gradients = weights(), jax.jit(jax.grad(_noisy))
    for i in range(4):
        gradients(params, X[i], LABELS[i], jax.random.key(0))
