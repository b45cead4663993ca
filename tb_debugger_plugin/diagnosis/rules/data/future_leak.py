"""In next-token training, a position depends on a later token."""

import re

from tb_debugger_plugin.diagnosis.rules.data.tokens import Leak, leak, predictions
from tb_debugger_plugin.diagnosis.rules.rule import Fault, Run, rule
from tb_debugger_plugin.diagnosis.rules.step import Step

_RECURRENT = re.compile("rnn|lstm|gru", re.IGNORECASE)


@rule("future-leak", Step, after=("batch-mixing",))
def check(step: Step, run: Run) -> Fault | None:
    found = predictions(step) if run.traced_steps == 1 else []
    found = [each for each in found if each.shift == 1]
    if not found or _has_encoder_and_decoder(step):
        return None
    prediction, seen = found[0], leak(step, found[0])
    # An encoder may read the very text that a causal decoder is to give back.
    others = (each for each in found[1:] if each.loss is prediction.loss)
    if not isinstance(seen, Leak) or any(leak(step, each) is False for each in others):
        return None
    # One token is this share of a tensor, until an op spreads it.
    spread = (op for op, share in seen.influence.shares() if share > 1.5 / prediction.tokens.size)
    culprit = next(spread, prediction.loss)
    return Fault(
        culprit.op,
        f"the prediction at position {seen.earlier} depends on the token at position {seen.later}",
        "The model can read the token to predict. Its loss falls, and it cannot generate.",
        "Give attention a causal mask, of booleans: one of 0.0 and 1.0 may only be added to the "
        "scores. Pad a convolution on the left only, and run an RNN one way.",
        notes=[f"The first op that mixes positions is `{culprit.function}`."],
    )


def _has_encoder_and_decoder(step: Step) -> bool:
    """Two recurrent layers may be those, with one embedding of the text between them."""
    recurrent = (each for each in step.operations if _RECURRENT.fullmatch(each.layer))
    names = {x.parameter for each in recurrent for x in each.inputs if x.parameter}
    return len({each.rpartition(".")[0] for each in names}) > 1
