"""What the rules hear from each moment of the training loop."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from tb_debugger_plugin.diagnosis.roles import Role
from tb_debugger_plugin.diagnosis.rules.facts import Clip, Loss, RunEnd, Update
from tb_debugger_plugin.diagnosis.rules.losses import loss_spike
from tb_debugger_plugin.messages.clock import now
from tb_debugger_plugin.messages.events import StepEnd
from tb_debugger_plugin.messages.graph import Phase
from tb_debugger_plugin.probes.reporting.reporter import Reporter
from tb_debugger_plugin.probes.support.error_boundary import tolerating
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.dataflow.graph import Dataflow, Use
from tb_debugger_plugin.probes.torch.model.by_id import ById
from tb_debugger_plugin.probes.torch.model.model_state import ModelState
from tb_debugger_plugin.probes.torch.model.step_stats import StepStats
from tb_debugger_plugin.probes.torch.rules.modes import ModeWatcher
from tb_debugger_plugin.probes.torch.rules.replicas import ReplicaWatcher
from tb_debugger_plugin.probes.torch.rules.step import TorchStep
from tb_debugger_plugin.probes.torch.rules.updates import UpdateWatcher
from tb_debugger_plugin.probes.torch.state import Kind
from tb_debugger_plugin.probes.torch.tracing.parts import Parts

# Under `--trace` and at a breakpoint every step is traced, and the rules need only so many.
_FIRST_STEPS = 3
_TRACED = Kind.TRACED
_CLIPS = {
    "_clip_grads_with_norm_": ("clip_grad_norm_", "max_norm"),
    "clip_grad_value_": ("clip_grad_value_", "clip_value"),
}


class RuleWatcher:
    """For one run. After a finding it tells nothing, since all that follows is a symptom."""

    def __init__(
        self, reporter: Reporter, parts: Parts, state: ModelState, stats: StepStats
    ) -> None:
        self._reporter, self._parts, self._state, self._stats = reporter, parts, state, stats
        self.modes = ModeWatcher(parts, state, self._tell)
        self.updates = UpdateWatcher(parts, state, reporter.rules.book.run, self._tell)
        self.replicas = ReplicaWatcher(parts, state, self._tell)
        # Whether the gradients of the latest backward pass still carry their loss scale.
        self._is_scaled = False
        self._traced = 0
        self._optimizers = ById[Optimizer]()

    def on_call(self, model: nn.Module, args: Any, kwargs: Any) -> None:
        """Of an outermost call, once its pass has begun."""
        self.modes.on_call(model, args)
        if self.replicas.wants_calls:
            self.replicas.on_call(model, (args, kwargs))

    def is_spike(self) -> bool:
        """Whether the step that has just been measured calls for a replay."""
        stats, reporter = self._stats, self._reporter
        norms = stats.gradient_norm, stats.parameter_norm
        is_spike = loss_spike.is_spike(stats.loss, norms, reporter.history, reporter.first_loss)
        return is_spike and reporter.rules.book.wants(loss_spike.NAME) and not reporter.has_finding

    def after_backward(self, losses: Sequence[Any], is_spike: bool) -> None:
        """Once the step's numbers and its tape have been read."""
        stats, parts, rules = self._stats, self._parts, self._reporter.rules
        self._is_scaled = stats.is_scaled
        self.updates.has_finite_gradients = not stats.has_bad_gradients
        if self.updates.is_following:
            self.updates.after_backward()
        is_traced = parts.state.kind is _TRACED
        if not (is_traced or is_spike) or stats.has_bad_loss or not parts.alarm.is_armed:
            return
        if is_traced and (self._traced < _FIRST_STEPS or rules.wants_step):
            self._traced += 1
            with tolerating(), internals.quietly():
                if step := self._step(parts.recorder.flow, losses):
                    self._tell(step, step.number)
            rules.wants_step = False
        if is_spike:
            flow = parts.recorder.flow if is_traced else parts.recorder.last_replay
            norms = stats.gradient_norm, stats.parameter_norm
            end = StepEnd(parts.steps.number, now(), stats.loss, *norms)
            op = parts.names.here("backward", "backward", Phase.BACKWARD)
            with internals.quietly():
                step = self._step(flow, losses if is_traced else ()) if flow else None
                self._tell(Loss(end, list(self._reporter.history), step, op), end.step)

    def before_update(self, optimizer: Optimizer) -> None:
        self.modes.was_set = False
        self.modes.updates_since_score += 1
        if self.modes.frozen:
            self.modes.on_update(optimizer)
        if id(optimizer) not in self._optimizers:
            # A new phase of training may have new faults.
            self._reporter.rules.wants_step |= self._traced >= _FIRST_STEPS
            self._optimizers.add(optimizer)
        if self._parts.alarm.is_armed and not self._stats.has_bad_gradients:
            self.updates.before_update(optimizer)

    def on_routine(
        self, name: str, args: Sequence[Any], kwargs: Any, may_be_unscaled: Callable[[], bool]
    ) -> None:
        """One of PyTorch's functions that work on gradients is about to run."""
        if name == "zero_grad":
            self.updates.on_clearing(args[0])
        elif name == "unscale_":
            self._is_scaled = False
        elif name in _CLIPS and self._is_scaled:
            function, argument = _CLIPS[name]
            limit, stats = args[1] if len(args) > 1 else kwargs.get(argument), self._stats
            is_known = isinstance(limit, int | float) and not stats.has_bad_gradients
            if is_known and not may_be_unscaled():
                op, step = (
                    self._parts.names.here(function, function, Phase.OPTIMIZER),
                    self._parts.steps.number,
                )
                self._tell(Clip(step, op, limit, stats.scale, stats.gradient_norm or 0), step)

    def end(self) -> None:
        step = self._parts.steps.count - 1
        self.updates.end()
        self._tell(RunEnd(step), step)

    def _tell(self, fact: object, step: int) -> None:
        if isinstance(fact, Update | RunEnd):
            with tolerating(), internals.quietly():
                self.replicas.tell_sharing()
        if not self._reporter.has_finding:
            self._reporter.rules.tell(fact, step)

    def _step(self, flow: Dataflow, losses: Sequence[Any]) -> TorchStep | None:
        """With no `losses`, it is a replay, whose last number is the loss."""
        roots = [flow.known(each) for each in losses if isinstance(each, Tensor)] or _last_number(
            flow
        )
        if flow.is_full or not (roots and roots[0] and roots[0].version):
            return None
        names, with_gradient = {}, set()
        for role, name, tensor in self._state.tensors():
            dense = elements.readable(tensor) if role is Role.PARAMETER else None
            if dense is not None and tensor.requires_grad and (use := flow.known(dense)):
                names[use.buffer] = name
                with_gradient |= {name} if tensor.is_leaf and tensor.grad is not None else set()
        layers: dict[object, str] = {scope: type(x).__name__ for scope, x in self._state.modules()}
        return TorchStep(flow, roots[0], self._parts.steps.number, names, with_gradient, layers)


def _last_number(flow: Dataflow) -> list[Use | None]:
    made = (
        each.outputs[0]
        for each in reversed(flow.nodes)
        if each.outputs and each.sequence is not None
    )
    return [next((use for use in made if use and not use.view.shape), None)]
