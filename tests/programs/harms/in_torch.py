"""What is harm, a warning or nothing, in PyTorch. `test_harms.py` has the answers."""

import contextlib
import copy
import math

import driver
import torch
from torch import nn
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

BAD = 6


def _model():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))
    return model, torch.optim.SGD(model.parameters(), 0.01, momentum=0.5)


def _loss(model, is_bad=False):
    weight = torch.full((8, 1), float(not is_bad))
    squares = model(torch.randn(8, 4)).square()
    return (squares * weight).sum() / weight.sum()  # mean


def _rooted(model, is_bad):
    """Only its gradient is bad."""
    return (model(torch.randn(8, 4)).square() * float(not is_bad)).sqrt().mean()  # root


def _train(bad=(), steps=12, loss_of=_loss, between=None, checks=None):
    model, optimizer = _model()
    for step in range(steps):
        loss = loss_of(model, step in bad)
        if checks == "loss" and not loss.isfinite():
            continue
        if checks == "stop" and not loss.isfinite():
            break
        optimizer.zero_grad()
        loss.backward()
        if checks != "gradients" or nn.utils.clip_grad_norm_(model.parameters(), 9).isfinite():
            optimizer.step()
        if between and step % 4 == 3:
            model.eval()
            with torch.no_grad():
                between(model, step > BAD)
            model.train()
    return model


def validation_loss():
    _train(between=lambda model, is_bad: _loss(model, is_bad).item())


def validation_loss_of_the_model():
    """It goes wrong in two passes, and the second is not replayed."""

    class Scored(nn.Module):
        def __init__(self):
            super().__init__()
            self.model, self.optimizer = _model()

        def forward(self, is_bad):
            return _loss(self.model, is_bad)

    scored = Scored()
    for step in range(12):
        scored.optimizer.zero_grad()
        scored(False).backward()
        scored.optimizer.step()
        if step % 4 == 3:
            with torch.no_grad():
                total = torch.zeros(())
                for is_bad in (False, step > BAD, False):
                    total += scored(is_bad)


def batch_prepared_between_steps():
    def loss_of(model, is_bad):
        target = torch.full((8, 3), 1.0 - 2 * is_bad).log()  # target
        return (model(torch.randn(8, 4)) - target).square().mean()

    _train([BAD], loss_of=loss_of)


def value_kept_from_the_step_before():
    kept = [torch.zeros(3)]

    def loss_of(model, is_bad):
        y = model(torch.randn(8, 4))
        kept.append(torch.full((3,), 1.0 - 2 * is_bad).log())  # kept
        return (y - kept.pop(0)).square().mean()

    _train([BAD - 1], loss_of=loss_of)


def validation_with_gradients():
    def validate(model, is_bad):
        with torch.enable_grad():
            for has_empty_row in False, is_bad, False:
                y = _with_empty_row(model, has_empty_row)
                nn.functional.mse_loss(y, torch.zeros(8, 3)).item()

    _train(between=validate)


def validation_of_a_stored_output():
    class Storing(nn.Linear):
        def forward(self, is_bad):
            self.y = _with_empty_row(super().forward, is_bad)

    torch.manual_seed(0)
    model = Storing(4, 3)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(12):
        optimizer.zero_grad()
        model(False)
        model.y.square().mean().backward()
        optimizer.step()
        with torch.no_grad():
            for is_bad in (False, False, step == 7) if step % 4 == 3 else ():
                model(is_bad)
                nn.functional.mse_loss(model.y, torch.zeros(8, 3)).item()


def scores_with_missing_labels():
    """It tests for NaN, with gradients and no backward pass, and only to pick the others."""
    model, labels = _train(), torch.tensor([0, math.nan, 0])
    for _ in range(12):
        errors = (model(torch.randn(8, 4)) - labels).abs()
        if (known := ~errors.isnan()).any():
            errors[known].mean().item()


def drops_a_batch_beside_a_mask():
    """Its test for NaN is a part of every step, and the batch is dropped for a count."""
    model, optimizer = _model()
    for step in range(13):
        logs = model(torch.randn(8, 4)).masked_fill(torch.arange(3) == 1, -math.inf).log_softmax(1)
        terms = logs.exp() * logs
        torch.where(terms.isnan(), 0, terms).sum().item()
        if torch.full((8,), step != BAD).sum().item():
            optimizer.zero_grad()
            logs[:, 0].mean().backward()
            optimizer.step()


def switches_modes_in_a_step():
    """A term from evaluation mode is NaN once, and the program leaves it out."""

    def loss_of(model, is_bad):
        model.eval()
        term = _loss(model, is_bad)
        term = 0 if term.isnan() else term
        return term + _loss(model.train())

    _train([BAD], loss_of=loss_of)


def skips_after_an_attack():
    def loss_of(model, is_bad):
        x = torch.randn(8, 4, requires_grad=True)
        torch.autograd.grad(model.eval()(x).sum(), x)
        return _loss(model.train(), is_bad)

    _train([BAD], loss_of=loss_of, checks="loss")


def skips_in_evaluation_mode():
    _train([BAD], loss_of=lambda model, is_bad: _loss(model.eval(), is_bad), checks="loss")


def skips_a_fetched_loss_in_evaluation_mode():
    model, optimizer = _model()
    model.eval()
    for step in range(12):
        loss = _loss(model, step == BAD)
        if math.isfinite(loss.item()):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


def plays_with_a_mask():
    """`Categorical` tests its logits."""
    model, legal = _train(), torch.tensor([1.0, 0, 1])
    for _ in range(12):
        torch.distributions.Categorical(logits=model(torch.randn(4)) + legal.log()).sample().item()


def validation_with_another_loss():
    def validate(model, is_bad):
        target = torch.full((8, 3), float(not is_bad))
        relative = (model(torch.randn(8, 4)) - target) / target  # relative
        relative.abs().mean().item()

    _train(between=validate)


def validation_of_nothing():
    def validate(model, is_bad):
        target = (torch.arange(8) != 3 * is_bad - 1).float()[:, None]
        relative = (model(torch.randn(8, 4)) - 1) * target / target  # relative
        relative.abs().mean().item()

    _train(between=validate)


def _with_empty_row(model, is_bad):
    count = (torch.arange(8) != 5 * is_bad - 1).float()[:, None]
    return model(torch.randn(8, 4) * count / count)  # pooled


def validation_output():
    _train(between=lambda *given: (_with_empty_row(*given).argmax(1) == 0).sum().item())


def validation_output_masked():
    def validate(model, is_bad):
        _with_empty_row(model, is_bad).softmax(1)[:4].mean().item()

    _train(between=validate)


def metric_of_an_absent_class():
    def validate(model, _):
        chosen = nn.functional.one_hot(model(torch.randn(8, 4)).argmax(1), 4)
        right = chosen * nn.functional.one_hot(torch.zeros(8, dtype=torch.long), 4)
        precision = right.sum(0) / chosen.sum(0)
        precision.mean().item(), precision[3].item()

    _train(between=validate)


def validation_without_a_batch():
    def validate(model, is_bad):
        losses = [_loss(model).item() for _ in range(0 if is_bad else 2)]
        torch.tensor(losses).mean().item()  # nothing

    _train(between=validate)


def mean_of_no_episodes():
    """It is logged beside an evaluation that is skipped, and before one that is not."""
    model, optimizer = _model()
    for step in range(12):
        optimizer.zero_grad()
        _loss(model).backward()
        optimizer.step()
        torch.tensor([]).mean().item()
        model.eval()
        if step % 4 == 1:
            torch.tensor([]).mean().item()
            _loss(model).item()
        model.train()


def weights_restored_beside_their_optimizer():
    model, optimizer = _model()
    # As on a GPU.
    optimizer.param_groups[0]["foreach"] = True
    start = {name: each.clone() for name, each in model.state_dict().items()}
    for steps in (12, 5):
        model.load_state_dict(start)
        for step in range(steps):
            optimizer.zero_grad()
            _loss(model, step == BAD).backward()
            optimizer.step()


def skips_before_backward():
    _train([BAD, 9], checks="loss")


def skips_after_backward():
    _train([BAD, 9], checks="gradients")


def skips_for_a_gradient():
    _train([BAD], loss_of=_rooted, checks="gradients")


def skips_for_ever():
    _train(range(BAD, 99), steps=20, checks="gradients")


def skips_for_ever_before_backward():
    _train(range(BAD, 99), steps=16, checks="loss")


class _OwnLoss(nn.Linear):
    def forward(self, x, weight):
        squares = super().forward(x).square()
        return (squares * weight).sum() / weight.sum()  # own


def _skip_in(model, loss_of, bad):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(max(bad) + 4):
        loss = loss_of(torch.randn(8, 4), torch.full((8, 1), float(step not in bad)))
        if loss.isnan():
            continue
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def skips_the_models_own_loss():
    torch.manual_seed(0)
    model = _OwnLoss(4, 3)
    _skip_in(model, model, (BAD, 8))


def skips_a_compiled_models_own_loss():
    torch.manual_seed(0)
    torch.compiler.reset()
    model = torch.compile(_OwnLoss(4, 3), backend="eager")
    _skip_in(model, model, (BAD, 8))


def skips_a_compiled_loss():
    @torch.compile(backend="eager")
    def mean(y, weight):
        return (y.square() * weight).sum() / weight.sum()  # own

    torch.compiler.reset()
    model, _ = _model()
    _skip_in(model, lambda x, weight: mean(model(x), weight), (BAD, 8))


def skips_for_what_looks_like_a_mask():
    class Logs(nn.Linear):
        def forward(self, x, weight):
            return super().forward(x) + weight.log()  # own

    torch.manual_seed(0)
    model = Logs(4, 3)
    _skip_in(model, lambda *batch: -model(*batch).log_softmax(1).mean(), (BAD, 8))


def skips_many_and_recovers():
    torch.manual_seed(0)
    model = _OwnLoss(4, 3)
    _skip_in(model, model, range(BAD, 21))


def skips_a_loss_with_a_dimension():
    class Row(nn.Linear):
        def forward(self, x, weight):
            return (super().forward(x).square() * weight).sum() / weight.sum(0)  # own

    torch.manual_seed(0)
    model = Row(4, 3)
    _skip_in(model, model, (BAD, 8))


class _Refusing(_OwnLoss):
    def forward(self, x, weight):
        loss = super().forward(x, weight)
        return loss if loss.isfinite() else self.refuse()


def _skip_refusals(refuse):
    torch.manual_seed(0)
    model = _Refusing(4, 3)
    model.refuse, optimizer = refuse, torch.optim.SGD(model.parameters(), 0.01)
    for step in range(12):
        with contextlib.suppress(ZeroDivisionError):
            loss = model(torch.randn(8, 4), torch.full((8, 1), float(step not in (BAD, 8))))
            if loss is not None:
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()


def skips_when_the_model_gives_none():
    _skip_refusals(lambda: None)


def skips_when_the_model_raises():
    _skip_refusals(lambda: 1 / 0)


def skips_when_the_model_gives_less():
    class Both(_OwnLoss):
        def forward(self, x, weight):
            loss = super().forward(x, weight)
            return None if loss.isnan() else loss, x + 1

    torch.manual_seed(0)
    model = Both(4, 3)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(12):
        loss, _ = model(torch.randn(8, 4), torch.full((8, 1), float(step != BAD)))
        if loss is not None:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


def _skip_outputs(is_bad):
    model, optimizer = _model()
    for step in range(12):
        y = _with_empty_row(model, step in (BAD, 8))
        if is_bad(y):
            continue
        optimizer.zero_grad()
        y.square().mean().backward()
        optimizer.step()


def skips_for_an_output():
    _skip_outputs(lambda y: not y.isfinite().all())


def skips_for_a_count():
    _skip_outputs(lambda y: y.isnan().sum().item() > 0)


def skips_for_a_share():
    _skip_outputs(lambda y: torch.stack([y.isinf(), y != y]).float().mean() != 0)


def skips_for_an_earlier_answer():
    _skip_outputs(lambda y: (y.isfinite().sum() < y.numel(), y.abs())[0])


def skips_the_last_batch_of_an_epoch():
    model, optimizer = _model()
    for epoch in range(0, 14, 7):
        model.train()
        for step in range(epoch, epoch + 7):
            loss = _loss(model, step == BAD)
            if loss.isfinite():
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        model.eval()
        with torch.no_grad():
            _loss(model).item()


def skips_and_rolls_back():
    torch.manual_seed(0)
    model = _OwnLoss(4, 3)
    optimizer, saved = torch.optim.SGD(model.parameters(), 0.01), copy.deepcopy(model.state_dict())
    for step in range(12):
        loss = model(torch.randn(8, 4), torch.full((8, 1), float(step != BAD)))
        if loss.isnan():
            model.load_state_dict(saved)
            continue
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def skips_to_the_end():
    _train(range(BAD, 99), loss_of=_rooted, checks="gradients")


def stops():
    _train([BAD], checks="stop")


def stops_at_once():
    _train([0], checks="stop")


def stops_beside_a_teacher():
    teacher = nn.Linear(4, 3).eval().requires_grad_(False)
    _train([BAD], loss_of=lambda *given: (teacher(torch.ones(4)), _loss(*given))[1], checks="stop")


def second_run():
    _train([BAD])
    _train([0], steps=5)


def second_run_after_a_stop():
    _kept = _train([BAD], checks="stop")
    _train([2], steps=5)


def second_run_after_a_healthy_one():
    _kept = _train(between=lambda *_: None)
    _train([2], steps=5)


def second_run_in_closures():
    """As under Lightning, the optimizer is called before its model."""
    for bad, steps in (BAD, 12), (0, 5):
        model, optimizer = _model()
        for step in range(steps):
            optimizer.zero_grad()
            optimizer.step(lambda: _loss(model, step == bad).backward())  # noqa: B023


def whole_step_in_a_module():
    class Step(nn.Module):
        def __init__(self):
            super().__init__()
            self.model, self.optimizer = _model()

        def forward(self, is_bad):
            self.optimizer.zero_grad()
            _loss(self.model, is_bad).backward()
            self.optimizer.step()

    outer = nn.Sequential(Step())
    for step in range(12):
        outer(step == BAD)


def skips_a_loss_that_is_then_scaled():
    """As Lightning's closure does, with an update that has no gradients."""
    model, optimizer = _model()
    for step in range(12):
        optimizer.zero_grad()
        loss = _loss(model, step == BAD)
        if loss.isfinite():
            (loss / 2).backward()
        optimizer.step()


def skips_and_never_clears_its_gradients():
    model, optimizer = _model()
    for step in range(14):
        _rooted(model, step == BAD).backward()
        if step % 2 and nn.utils.clip_grad_norm_(model.parameters(), 9).isfinite():
            optimizer.step()
            optimizer.zero_grad()


def two_networks():
    (one, first), (other, second) = _model(), _model()
    for step in range(12):
        loss = _loss(one) if step < 5 else _loss(one) + _loss(other)
        first.zero_grad(), second.zero_grad()
        loss.backward()
        first.step(), second.step()


def accumulation():
    model, optimizer = _model()
    for step in range(12):
        _loss(model, step == BAD).backward()
        if step % 4 == 0:
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()


def every_label_ignored():
    def loss_of(model, is_bad):
        labels = torch.full((8,), -100 * is_bad)
        return nn.functional.cross_entropy(model(torch.randn(8, 4)), labels)  # labels

    _train([BAD], loss_of=loss_of)


def validation_with_every_label_ignored():
    @torch.inference_mode()
    def validate(model, is_bad):
        labels = torch.full((8,), -100 * is_bad)
        nn.functional.cross_entropy(model(torch.randn(8, 4)), labels).item()  # labels

    _train(between=validate)


def validation_of_one_token():
    """As T5 does, it takes the log of each distance, and does not use that of 0."""

    def validate(model, _):
        distances = torch.zeros(1, 1)
        buckets = torch.where(distances < 1, 0, (distances.log() / 2).long())
        (model(torch.randn(1, 4)) + buckets).argmax().item()

    _train(between=validate)


def validation_loss_with_an_axis():
    def validate(model, is_bad):
        target = torch.full((1,), float(not is_bad))
        (model(torch.randn(4))[:1].abs() / target).item()  # relative

    _train(between=validate)


def validation_losses_with_an_axis_read_later():
    def loss_of(model, is_bad):
        target = torch.full((1,), float(not is_bad))
        return model(torch.randn(4))[:1].abs() / target  # later

    losses = []
    _train(loss_of=loss_of, between=lambda *given: losses.append(loss_of(*given)))


def sparse_gradients_of_two_calls():
    torch.manual_seed(0)
    table = nn.Embedding(50, 4, sparse=True)
    optimizer = torch.optim.SGD(table.parameters(), 0.01)
    for step in range(12):
        first = table(torch.arange(4))
        second = table(torch.tensor([9, 8, 2 if step == BAD else 7, 6]))
        optimizer.zero_grad()
        (first - second).square().sum(1).sqrt().mean().backward()  # root
        optimizer.step()


def weighted_half_loss():
    def loss_of(model, is_bad):
        loss = (model(torch.randn(8, 4)).mean() + 400 * is_bad).half()
        return 200 * loss  # weight

    _train([BAD], loss_of=loss_of)


def _scaled(scaler, loss_of, steps=12):
    model, optimizer = _model()
    for step in range(steps):
        loss = loss_of(model, step >= BAD)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()


def scaler():
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    _scaled(ShardedGradScaler("cpu", 2.0**20), lambda model, _: (_loss(model) + 2).half())
    torch.distributed.destroy_process_group()


def scaler_that_skips_for_ever():
    _scaled(torch.amp.GradScaler("cpu"), _rooted, steps=20)


def frozen_weights():
    model, _ = _model()
    model[0].requires_grad_(False).weight.mul_(100)
    optimizer = torch.optim.SGD(model[2].parameters(), 1e-4)
    for _ in range(4):
        optimizer.zero_grad()
        _loss(model).backward()
        optimizer.step()


driver.main({"default": dict, "traced": lambda: {"trace": True}})
