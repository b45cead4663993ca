"""Every guess from a name, a path, a size or a piece of text, each with its reason.

A guess can be wrong, so it is made only where the program's behaviour does not tell. Probes import
this before the script has set its thread counts, so it must not import NumPy.
"""

import functools
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from tb_debugger_plugin.phrases import describe_error

if TYPE_CHECKING:
    from tb_debugger_plugin.tensors.health import Health

_SAYS_INFINITY = re.compile(r"^[^#]*\binf\b", re.IGNORECASE)
_LAYERS = ("conv", "linear", "matmul", "_norm")
_LOSSES = re.compile(r"loss|cross_?entropy|kl_div", re.IGNORECASE)
_VALIDATES = re.compile(r"(?<![a-z])(val|valid|validat\w+|eval|evaluat\w+|test)(?![a-z])", re.I)
_LOSS_MODULES = re.compile(r"[\\/](losses[\\/]|loss\.py$)")
_SCALE = re.compile(r"(dynamic|loss)_scale(_\d+)?$")
_CLEANERS = ("isnan", "isinf", "isfinite", "nan_to_num", "clamp", "where", "masked_fill", "zero")
_TRAINS = re.compile(r"^[^#]*(GradientTape|\.fit\(|train_on_batch\(|\bgrad\(|_and_grad\()")
_UPDATES = re.compile(r"^[^#]*(\.|optimizer_)step\b")
_OPTIMIZERS = re.compile(r"\Woptax\W(_src|transforms|contrib)\W|\Wkeras\Wsrc\Woptimizers\W")
_KERAS_METRICS = re.compile(r"keras\Wsrc\Wmetrics\W")
_CALL_WRAPPERS = ("polymorphic_function", "traceback_utils")
_GO_BETWEENS = (*_CALL_WRAPPERS, "saved_model", "distribute", "autograph")

_ABOUT_NUMBERS = (ValueError, RuntimeError, AssertionError, ArithmeticError)
_NOT_ABOUT_NUMBERS = (RecursionError, NotImplementedError, UnicodeError)
_ABOUT_FORM = re.compile(
    r"shapes cannot|size of tensor|size mismatch|same (device|dtype)|invalid for input"
    r"|out of memory"
)
_NON_FINITE = re.compile(r"\b(nans?|infs?|infinit[ey]|finite|nonfinite)\b", re.IGNORECASE)

_GRADIENTS_SCOPE = r"gradients(?:_\d+)?"
_BACKWARD = re.compile(rf"(?:^|/)(?:{_GRADIENTS_SCOPE}|gradient_tape)/")
_GRADIENT = re.compile(rf"(?:^|/){_GRADIENTS_SCOPE}/(.+?)_grad(?:_\d+)?/")
_FEED_OR_FETCH = re.compile(r"_(?:arg|retval|recv|send)_(.+?)(?:_\d+)?_\d+$")
_REWRITTEN = re.compile(r"(.*?)(?:ArithmeticOptimizer/[A-Za-z]+_|ConstantFolding(?:Ctrl)?/)(.+)")
_INSTALLED = re.compile(r"/(site|dist)-packages/")
_STANDARD = re.compile(r"/lib(64)?/python3\.\d+t?/|^<frozen ")
_TENSORFLOW = re.compile(r"/tensorflow/(python|compiler|core)/|/(tf_)?keras/src/")
_SECRET = re.compile(r"(token|key|secret|passw(or)?d|credentials?|auth)$", re.IGNORECASE)
_BROKEN_COLLECTIVE = re.compile(
    r"by peer|gloo|nccl|Dist(Backend|Network)Error|coordination service|UnavailableError",
    re.IGNORECASE,
)

# Whether a non-finite value is meant


def is_mask(health: "Health | None", line: str = "") -> bool:
    """For infinities that no op was seen to write, and so could as well be bad data.

    They are meant if all else is one number, or if the line that reads them names them.
    """
    if health is None or health.nan:
        return False
    return health.min >= health.max or bool(_SAYS_INFINITY.search(line))


def spells_nan(line: str) -> bool:
    """Libraries fill with NaN too, so only the line tells that the constant is the user's own."""
    return "nan" in line.lower()


def is_layer(function: str) -> bool:
    """No mask goes into these, so an infinity that one reads from the batch is bad data."""
    return any(word in function for word in _LAYERS)


def is_loss_code(function: str, libraries: Iterable[str]) -> bool:
    """Evaluation may use a loss that training does not. A framework's own tells by its name."""
    return bool(_LOSSES.search(function)) or any(map(_LOSS_MODULES.search, libraries))


def names_validation_loss(texts: Iterable[str]) -> bool:
    """JAX and TensorFlow have no mode for evaluation, and one with no batch calls nothing.

    So only the lines and functions around an empty mean tell it from a mean of no episodes.
    """
    code = " ".join(each.partition("#")[0] for each in texts)
    return bool(_LOSSES.search(code) and _VALIDATES.search(code))


def is_trainer_code(path: str) -> bool:
    """All ops of Keras's, Lightning's or Hugging Face's trainer get the one line that calls it."""
    return path.endswith("trainer.py")


def is_metric_code(function: str, path: str) -> bool:
    """In TensorFlow a metric's variable is like any other, but for the code that writes it."""
    return function == "update_state" or _KERAS_METRICS.search(path) is not None


def in_trees_of(parameters: Sequence[str], names: Sequence[str]) -> set[str]:
    """What shares a tree with a parameter, such as the statistics in a train state, is no batch."""
    trees = {name.partition("/")[0] for name in parameters} - {"args", "argument"}
    return {name for name in names if name.partition("/")[0] in trees}


# Loss scaling


def is_loss_scaler_code(function: str) -> bool:
    """A graph shows only a product. These are the methods of Keras 3 and Keras 2 that make it."""
    return function in ("scale_loss", "get_scaled_loss")


def is_loss_scaler_file(path: str) -> bool:
    """Flax's and Keras's. Eager JAX shows a scaler only as the code that tests the gradients."""
    return path.endswith(("dynamic_scale.py", "loss_scale_optimizer.py"))


def is_scale_name(name: str) -> bool:
    """Compiled code shows a scaler only as state. Keras and JMP call it so."""
    return "scale" in name and _SCALE.search(name) is not None


def flax_scales(names: Sequence[str]) -> set[str]:
    """Flax's is just `scale`, as are many learned numbers, but it has a `fin_steps` beside it."""
    return {n.removesuffix("fin_steps") + "scale" for n in names if n.endswith("fin_steps")}


def may_clean_gradients(function: str) -> bool:
    """Whether a rank has dealt with another's bad gradient shows only in the ops that it ran."""
    return function.startswith(_CLEANERS) or function in ("ne", "eq", "norm")


# Training


def line_trains(line: str) -> bool:
    """Before the first step, only the source tells a training program from one that predicts."""
    return _TRAINS.search(line) is not None


def line_updates(line: str) -> bool:
    """Before the first update, only the source tells a late one from a missing one."""
    return _UPDATES.search(line) is not None


def has_optimizers(modules: Container[str]) -> bool:
    """A JAX program that only predicts has no reason to import optax."""
    return "optax" in modules


def is_optax(path: str) -> bool:
    """It compiles its own helpers, and a call of one is no step of the program's."""
    return "optax" in re.split(r"[\\/]", path)


def is_optimizer_code(function: str, path: str) -> bool:
    """An optimizer has ops that read no gradient, so following gradients does not find them all.

    Keras's `minimize` runs the forward pass too, and optax also has losses.
    """
    is_whole_step = function in ("minimize", "compute_gradients")
    return not is_whole_step and _OPTIMIZERS.search(path) is not None


# Exceptions


def may_be_about_numbers(error: BaseException) -> bool:
    """A `KeyError`, or an error about shapes, has nothing to do with a harmless NaN beside it."""
    if isinstance(error, _NOT_ABOUT_NUMBERS) or _ABOUT_FORM.search(describe_error(error)):
        return False
    is_own_kind = not any(
        kind.__module__ == "builtins" for kind in type(error).__mro__[:-3]
    ) and isinstance(error, Exception)
    return is_own_kind or isinstance(error, _ABOUT_NUMBERS)


def is_lost_device(error: BaseException) -> bool:
    """After a kernel fails, CUDA raises for it at every call. Only the text tells that."""
    return bool(re.search(r"device-side assert|illegal memory access", str(error)))


def speaks_of_non_finite(error: BaseException) -> bool:
    """No framework has one type of exception for a failed check on numbers."""
    return may_be_about_numbers(error) and bool(_NON_FINITE.search(describe_error(error)))


# TensorFlow's graphs, which keep little but their ops' names


def passes_call_on(module: str) -> bool:
    """These stand between a `tf.function` and its caller, who may be TensorFlow or the user."""
    return any(part in module for part in _GO_BETWEENS)


def is_call_wrapper(path: str) -> bool:
    """Its frames are around every traced call, and say nothing of where an op came from."""
    return any(part in path for part in _CALL_WRAPPERS)


def is_autograph_output(path: str) -> bool:
    """AutoGraph writes converted code to a temporary file, which would pass for the user's."""
    return "__autograph_generated_file" in path


def optimizer_scope(update: str) -> str:
    """An optimizer's other ops have ordinary types, but share the scope of its `update` ops."""
    return update.partition("/update")[0] + "/"


def is_in_backward_scope(node: str) -> bool:
    """For a stock client, whose gradients may be numbered, or under a tower or an inlined call."""
    return _BACKWARD.search(node) is not None


def is_gradient_op(name: str) -> bool:
    """For a graph that was traced unseen."""
    return name.startswith(("gradient_tape/", "gradients/"))


def forward_name(node: str) -> str | None:
    """The op whose gradient this node is a part of, by the scope that `tf.gradients` gives it."""
    match = _GRADIENT.search(node)
    return match[1] if match else None


def is_initializer(name: str) -> bool:
    """It is an assignment like any other, but some state starts at infinity on purpose."""
    return name.endswith("/Assign")


def may_be_collective_key(name: str) -> bool:
    """A strategy passes each collective a new key at each call, as an argument with no name."""
    return "Placeholder" in name


def is_saved_as(variable: str, names: Container[str]) -> bool:
    """Keras saves a variable twice, and the graph numbers the second."""
    return variable in names or re.sub(r"_\d+$", "", variable) in names


def earlier_names(node: str) -> Iterator[str]:
    """What a node may have been called before TensorFlow optimized the graph, likeliest first."""
    yield node
    if match := _FEED_OR_FETCH.match(node):
        yield match[1]
    while match := _REWRITTEN.fullmatch(node):
        node = match[1] + match[2]
        yield node
    # Rewrites add suffixes, and an inlined function's nodes go under the name of its call.
    node = node.removeprefix("Func/")
    while (end := max(map(node.rfind, "/_-"))) > 0:
        node = node[:end]
        yield node


@functools.lru_cache(maxsize=4096)
def distance_from_user(path: str) -> int:
    """A stock client's paths are from its own machine, so only their form tells whose they are."""
    if _TENSORFLOW.search(path):
        return 2
    if _INSTALLED.search(path):
        return 1
    return 2 if _STANDARD.search(path) else 0


# Which of a library's frames a user would know

_PLUMBING = re.compile(
    r"^<|__autograph_generated|torchinductor_"
    r"|(^|/)(torch|jax|jaxlib|tensorflow|numpy|optree|jaxtyping|wrapt|absl)/"
    r"|keras/src/(backend|ops/|tree/|utils/|layers/layer\.py|engine/base_layer|random/)"
    r"|flax/(core/|linen/(module|transforms)|nnx/(transforms/|graph|variablelib))"
    r"|equinox/_|optax/(tree_utils/|tree/|_src/numerics)|accelerate/utils/"
)
_STOCK_PARTS = re.compile(
    r"torch/(nn/modules/(?!module\.|container\.)|optim/(?!optimizer\.|lr_sch)|distributions/)"
)


def is_plumbing(path: str) -> bool:
    """A framework's own code and Python's, which only pass a library's call on to the op."""
    path = path.replace("\\", "/")
    # An environment may be named after a framework.
    inside = _INSTALLED.split(path)[-1]
    return bool(_PLUMBING.search(inside) or (inside == path and _STANDARD.search(path)))


def is_stock_part(path: str) -> bool:
    """PyTorch's layers, losses, optimizers and distributions, which programs know by name."""
    return _STOCK_PARTS.search(path.replace("\\", "/")) is not None


def is_loop_variable(name: str) -> bool:
    """A loop over parameters leaves such a name on the last of them."""
    return name in ("p", "param", "parameter", "tensor", "each", "self")


# Where a value that no op made is from

_LOADERS = re.compile(r"_?load_(from_)?state_dict|load_(weights|model)|from_pretrained")
_WEIGHTS = re.compile(r"(^|[/_.])(params?|weights|kernel|bias|variables|model)($|[/.])", re.I)


def loads_state(function: str) -> bool:
    """To the ops, a checkpoint is data like any other. Only a library's loader sets it apart."""
    return _LOADERS.fullmatch(function) is not None


def runs_model(function: str) -> bool:
    """A buffer that is set in one of these may be keeping the batch."""
    return function in ("forward", "call", "__call__") or function.endswith("step")


def is_weight_argument(name: str) -> bool:
    """PyTorch's operators call so what is never the batch, such as a table or class weights."""
    return name in ("weight", "pos_weight", "bias", "running_mean", "running_var")


def names_weights(path: str) -> bool:
    """In JAX, weights that are not differentiated are arguments just as the batch is."""
    return _WEIGHTS.search(path) is not None


# Cures. Finite ops leave no trail, so only frames and text tell how an argument was computed.

_SPELLINGS = {
    "log": r"\b(x?log(2|10|1p|y|1py)?)_?\(",
    "1 - x": r"log\w*\([\s(]*1(\.0*)?\s*[-+]|\(\s*1(\.0*)?\s*-[^()]*\)\.log",
    "log of sigmoid": r"log\(\s*[\w.]*sigmoid\(([^()]|\([^()]*\))*\)\s*\)|sigmoid\([^()]*\)\.log\(",
    # With no other exp on the line.
    "sigmoid": r"^(?!(.*exp\(){2}).*/\s*\(\s*(1(\.0*)?\s*\+\s*[\w.]*exp\(([^()]|\([^()]*\))*\)"
    r"|[\w.]*exp\(([^()]|\([^()]*\))*\)\s*\+\s*1(\.0*)?)\s*\)",
    "eps": r"eps|\de-\d",
    "gradient": r"grad|\bg\b",
    "root": r"sqrt|norm\(|std\(|hypot|pow(er)?\(|[\w)\]]\s*\*\*",
    # Where these are divided by their argument, 0 / 0 has a limit that an eps does not give.
    "limit": r"\b(sinh?|tanh?|expm1|log1p)\(",
    # A library writes -inf too, as for a value outside a distribution's support.
    "mask": r"\binf\b|_inf\b|mask",
    "division": r"/|div|rsqrt|reciprocal",
    # These underflow, and a clamp would leave them without a gradient.
    "product": r"exp\(|prod\(|det\(|softmax\(|pdf\(",
    # A range of whole numbers is no count.
    "spread": r"max|min|ptp|range|span|std|norm|scale",
    "log-variance": r"log_?(var|std|sigma|scale)",
}
_TINY_EPS = re.compile(r"\de-0?([89]|[1-9]\d)\b")
_COUNT = re.compile(r"(/|div\w*\(.*,).*(sum\(|count|mask|valid|\bn(um)?_|tokens|labels)")
_SCHEDULE = re.compile(
    r"(?!train|fit|run)(\w+[_.])?(schedule|warm_?up|learning_rate|lr)(_fn|_at|_lambda|_factor)?",
    re.I,
)
_ADAPTIVE = re.compile(
    r"\Woptim(izers)?\W(\w*ada\w+|rmsprop|lamb)\.py|\Woptax\W_src\Wtransform\.py"
)
_SEARCHERS = re.compile(r"bfgs|line_?search|\Wscipy\Woptimize\W|\W(jaxopt|optimistix)\W")


def spells(line: str, what: str) -> bool:
    """A cure that changes an op's argument is of use only if the op is on the user's own line."""
    return re.search(_SPELLINGS[what], line.partition("#")[0], re.IGNORECASE) is not None


def has_tiny_eps(line: str, functions: Sequence[str]) -> bool:
    """One that float16 rounded away left no trace. That of `normalize` is 1e-12 by default."""
    is_default = "normalize" in functions and "eps" not in line
    return is_default or _TINY_EPS.search(line.partition("#")[0]) is not None


def divides_by_count(line: str, functions: Sequence[str]) -> bool:
    """A lone float that is zero may be a count or a norm. A library's loss divides by a count."""
    is_in_loss = any("cross_entropy" in each for each in functions)
    return is_in_loss or _COUNT.search(line.partition("#")[0]) is not None


def is_schedule(function: str, line: str) -> bool:
    """A schedule is plain arithmetic. It is told by its name, or by that of what the line sets."""
    target = re.match(r"\s*([\w.]+)\s*=[^=]", line)
    return any(map(_SCHEDULE.fullmatch, (function, target[1] if target else "")))


def is_library_schedule(path: str) -> bool:
    """Only optax's and Keras's files of formulas. Their neighbours wrap the whole update."""
    return re.search(r"\Wschedules\W(learning_rate)?_schedule\.py", path) is not None


def asks_learning_rate(function: str) -> bool:
    """Keras's optimizers call a schedule from this method."""
    return function == "_get_current_learning_rate"


def is_adaptive_update(path: str) -> bool:
    """Adam and its kin, which divide each element by a root plus eps."""
    return _ADAPTIVE.search(path) is not None


def searches_line(path: str) -> bool:
    """An optimizer that calls the loss itself shows only as frames around the op."""
    return _SEARCHERS.search(path) is not None


def is_plain_lbfgs(frames: Sequence[tuple[str, str]]) -> bool:
    """PyTorch's, by the path and function of each frame. Others search by default."""
    own = [function for path, function in frames if re.search(r"optim\Wlbfgs\.py", path)]
    return bool(own) and "_strong_wolfe" not in own


def is_beta_density(paths: Sequence[str], line: str) -> bool:
    """JAX keeps its own frames out of an op's stack, so there the line has to tell."""
    return "beta.logpdf" in line or any(re.search(r"distributions\Wbeta\.py", p) for p in paths)


# How a program began and ended


def is_secret_option(name: str) -> bool:
    """Tokens and keys are often passed as arguments, and a recording may be shared."""
    return bool(_SECRET.search(name))


def follows_another_rank(error: str) -> bool:
    """When one rank ends, the others' next collective raises. Only the words tell that."""
    return bool(_BROKEN_COLLECTIVE.search(error))


def is_state_name(path: str) -> bool:
    """Whether an argument that is not trained holds weights all the same, as a teacher's does."""
    root = r"(\w+_)?(params?|parameters|variables|model)|(frozen|teacher)\w*|state(?=/)"
    return bool(re.fullmatch(rf"({root})(/.*)?|.*/(kernel|bias|params/.*)", path))


def keeps_order(module: str) -> bool:
    """Whether every `collate_fn` of this module is known to leave the samples in their order."""
    return module.startswith(("torch.utils.data.", "transformers.", "keras."))


def is_frozen_by_name(text: str) -> bool:
    """Whether a parameter's name, or a line of code, speaks of a part that is not to learn."""
    return bool(re.search(r"fr(ozen|eeze)|pre_?trained|backbone", text, re.IGNORECASE))


def is_bias(path: str) -> bool:
    return bool(re.search(r"(^|[/._])(bias|b_?\d*)(/value)?$", path))


def is_optimizer_state(path: str) -> bool:
    """Of an argument of a compiled step, as in `state/opt_state/0/mu/w`."""
    return bool(re.search(r"(^|/)(opt_state|optimizer(_state)?)/", path))


def is_part_of_draw(op_name: str) -> bool:
    """Whether an op is inside a function of `jax.random`, as `uniform.mul_0` is."""
    return bool(re.search(r"(^|/)(uniform|\w*normal\w*|bernoulli|gumbel|randint)\.", op_name))
