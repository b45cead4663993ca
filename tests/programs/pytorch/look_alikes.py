"""Small programs with a fault that makes no NaN, and healthy ones that look like them.

Each function's name begins with its rule, or with `healthy`. All are model-labelled.
"""

import copy

import torch
import torch.nn.functional as F  # noqa: N812
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

STEPS, SIZE, WORDS = 14, 16, 20


def mlp(*middle, out=3):
    return nn.Sequential(nn.Linear(6, 12), *middle, nn.ReLU(), nn.Linear(12, out))


def batches(steps=STEPS):
    return [(torch.randn(SIZE, 6), torch.randint(3, (SIZE,))) for _ in range(steps)]


def texts():
    return [(text[:, :-2], text[:, 1:-1], text[:, 2:]) for text in torch.randint(WORDS, (4, 7, 12))]


def train(model, loss_of=None, data=None, optimizer=None, after=lambda: None):
    optimizer = optimizer or torch.optim.Adam(model.parameters(), 0.01)
    for batch in data or batches():
        optimizer.zero_grad()
        loss = loss_of(*batch) if loss_of else F.cross_entropy(model(batch[0]), batch[1])
        loss.backward()
        optimizer.step()
        after()


class Net(nn.Module):
    """`forward` is given the module and the input."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.run = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.run(self, x)


def two_parts(between):
    return Net(lambda m, x: m.head(between(m.body, x)), body=mlp(out=6), head=mlp())


def speaker(mix, width=8, **parts):
    ends = {"embed": nn.Embedding(WORDS, 8), "head": nn.Linear(width, WORDS)}
    return Net(lambda m, ids: m.head(mix(m, m.embed(ids))), **ends, **parts)


def train_speaker(model, shift=1):
    def loss_of(*text):
        return F.cross_entropy(model(text[0]).transpose(1, 2), text[shift])

    train(model, loss_of, texts())


def attend(x, **options):
    return F.scaled_dot_product_attention(x, x, x, **options)


def sequences():
    return [(torch.randn(SIZE, 5, 6), torch.randint(3, (SIZE,))) for _ in range(4)]


def accuracy(model):
    with torch.no_grad():
        return (model(torch.randn(SIZE, 6)).argmax(1) == torch.zeros(SIZE)).sum().item()


def stale_gradients_cleared_by_the_wrong_optimizer():
    body, head = mlp(out=6), mlp()
    first, second = (torch.optim.SGD(each.parameters(), 0.01) for each in (body, head))
    train(body, lambda x, y: F.cross_entropy(head(body(x)), y), optimizer=first, after=second.step)


def _sparse(clear):
    table, head = nn.Embedding(WORDS, 6, sparse=True), mlp()
    own = torch.optim.SparseAdam(table.parameters())

    def loss_of(_, y):
        return F.cross_entropy(head(table(y)), y)

    train(head, loss_of, after=lambda: (own.step(), clear(own)))


def stale_gradients_that_are_sparse():
    _sparse(clear=lambda _: None)


def healthy_sparse_gradients_that_are_zeroed():
    _sparse(clear=lambda optimizer: optimizer.zero_grad(set_to_none=False))


def no_gradient_through_data():
    train(two_parts(lambda body, x: body(x).data))


def no_gradient_under_no_grad():
    train(two_parts(torch.no_grad()(lambda body, x: body(x))))


def no_gradient_through_numpy():
    train(two_parts(lambda body, x: torch.from_numpy(body(x).detach().numpy() * 2)))


def no_gradient_through_argmax():
    train(two_parts(lambda body, x: F.one_hot(body(x).argmax(1), 6).float()))


def no_gradient_from_a_loss_made_anew():
    model = mlp()
    train(model, lambda x, y: torch.tensor(F.cross_entropy(model(x), y).item(), requires_grad=True))


def not_updated_in_a_plain_list():
    train(Net(lambda m, x: m.head(m.hidden[0](x)), hidden=[nn.Linear(6, 6)], head=mlp()))


def not_updated_since_the_optimizer_has_a_copy():
    model = mlp()
    train(copy.deepcopy(model), optimizer=torch.optim.SGD(model.parameters(), 0.1))


def not_updated_since_the_head_is_left_out():
    model = two_parts(lambda body, x: body(x))
    train(model, optimizer=torch.optim.SGD(model.body.parameters(), 0.1))


def not_updated_with_no_step():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x, y in batches():
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()


def not_updated_since_gradients_are_cleared_too_late():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x, y in batches():
        F.cross_entropy(model(x), y).backward()
        optimizer.zero_grad()
        optimizer.step()


def not_updated_at_a_rate_of_zero():
    model = mlp()
    train(model, optimizer=torch.optim.SGD(model.parameters(), 0))


def update_lost_in_float16():
    model = mlp().half()
    data = [(x.half(), y) for x, y in batches()]
    train(model, data=data, optimizer=torch.optim.SGD(model.parameters(), 1e-5))


def double_activation_of_a_sigmoid():
    model = nn.Sequential(mlp(out=1), nn.Sigmoid(), nn.Flatten(0))
    train(model, lambda x, y: F.binary_cross_entropy_with_logits(model(x), (y > 0).float()))


def double_activation_before_a_plain_cross_entropy():
    model = nn.Sequential(mlp(out=1), nn.Sigmoid(), nn.Flatten(0))
    train(model, lambda x, y: F.binary_cross_entropy(model(x).sigmoid(), (y > 0).float()))


def double_activation_is_missing_before_nll():
    model = mlp()
    train(model, lambda x, y: F.nll_loss(model(x), y))


def double_activation_lacks_a_log_for_a_divergence():
    model = mlp()

    def loss_of(x, _):
        return F.kl_div(model(x).softmax(1), x[:, :3].softmax(1), reduction="batchmean")

    train(model, loss_of)


def loss_broadcast_by_hand():
    model = mlp(out=1)
    train(model, lambda x, y: (model(x) - y).abs().mean())


def loss_broadcast_in_a_target():
    model, target = mlp(), mlp()

    def loss_of(x, y):
        with torch.no_grad():
            goal = y + 0.9 * target(x).amax(1, keepdim=True)
        return F.smooth_l1_loss(model(x).gather(1, y[:, None]), goal)

    train(model, loss_of)


def loss_broadcast_of_images():
    model = nn.Conv2d(2, 1, 1)
    data = [(torch.randn(4, 2, 5, 5), torch.randn(4, 5, 5))] * 3
    train(model, lambda x, y: F.mse_loss(model(x), y), data)


def wrong_mode_in_validation():
    model = mlp(nn.Dropout())
    train(model)
    accuracy(model)


def wrong_mode_from_the_start():
    train(mlp(nn.Dropout()).eval())


def batch_mixing_by_a_softmax():
    model = nn.Sequential(mlp(nn.BatchNorm1d(12)), nn.LogSoftmax(0))
    train(model, lambda x, y: F.nll_loss(model(x), y))


def batch_mixing_by_a_gru():
    train(Net(lambda m, x: m.rnn(x)[0][:, -1], rnn=nn.GRU(6, 3)), data=sequences())


def batch_mixing_by_an_lstm_with_a_label_for_each_position():
    model = Net(lambda m, x: m.rnn(x)[0], rnn=nn.LSTM(6, 3))
    loader = DataLoader(TensorDataset(torch.randn(32, 5, 6), torch.randn(32, 5, 3)), 8)
    train(model, lambda x, y: F.mse_loss(model(x), y), loader)


def batch_mixing_by_a_view():
    parts = {"rnn": nn.GRU(6, 4, batch_first=True, bidirectional=True), "head": nn.Linear(8, 3)}
    train(Net(lambda m, x: m.head(m.rnn(x)[1].view(len(x), -1)), **parts), data=sequences())


def future_leak_by_attention():
    train_speaker(speaker(lambda m, x: attend(x)))


def future_leak_by_a_mask_the_wrong_way():
    train_speaker(speaker(lambda m, x: attend(x, attn_mask=torch.ones(10, 10).triu().bool())))


def future_leak_by_a_convolution():
    train_speaker(speaker(lambda m, x: m.conv(x.mT).mT, conv=nn.Conv1d(8, 8, 3, padding=1)))


def future_leak_by_an_lstm():
    rnn = nn.LSTM(8, 4, batch_first=True, bidirectional=True)
    train_speaker(speaker(lambda m, x: m.rnn(x)[0], rnn=rnn))


def _routed(m, x):
    """Tokens are sorted by their expert, and split by counts that Python has."""
    tokens = x.flatten(0, 1)
    gates, chosen = m.router(tokens).softmax(1).max(1)
    order = chosen.argsort()
    parts = tokens[order].split(chosen.bincount(minlength=8).tolist())
    results = torch.cat([expert(part) for expert, part in zip(m.experts, parts, strict=True)])
    return (results[order.argsort()] * gates[:, None]).view_as(x)


def _experts():
    return {"router": nn.Linear(8, 8), "experts": nn.ModuleList(nn.Linear(8, 8) for _ in range(8))}


def healthy_experts_behind_a_sort():
    train_speaker(speaker(_routed, **_experts()))


def healthy_gates_sorted_with_their_tokens():
    def mix(m, x):
        gates, order = m.router(x).sigmoid().sort(1)
        return x + (m.expert(x).gather(1, order) * gates).gather(1, order.argsort(1))

    train_speaker(speaker(mix, router=nn.Linear(8, 8), expert=nn.Linear(8, 8)))


def future_leak_before_experts():
    train_speaker(speaker(lambda m, x: _routed(m, attend(x)), **_experts()))


def label_shift_by_two():
    train_speaker(speaker(lambda m, x: attend(x, is_causal=True)), shift=2)


def key_reuse_by_a_new_generator():
    model = mlp()

    def loss_of(x, y):
        noise = torch.randn(x.shape, generator=torch.Generator().manual_seed(1))
        return F.cross_entropy(model(x + noise), y)

    train(model, loss_of)


def scaled(clip):
    model, scaler = mlp(), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x, y in batches():
        optimizer.zero_grad()
        scaler.scale(F.cross_entropy(model(x), y)).backward()
        clip(model.parameters(), scaler.get_scale())
        scaler.step(optimizer)
        scaler.update()


def clip_before_unscale_by_value():
    scaled(lambda weights, _: nn.utils.clip_grad_value_(weights, 0.5))


def dead_layer_of_relus():
    model = mlp()
    nn.init.constant_(model[0].bias, -9)
    train(model)


def loss_spike_by_a_wrong_unit():
    model, data = mlp(out=6), batches(20)
    data[15][0][3] *= 1000
    train(model, lambda x, _: F.mse_loss(model(x), x), data)


def _converged(error, offset=0):
    """One target is off by so much, long after the loss has fallen to nearly nothing."""
    model = nn.Linear(6, 1)
    data = [(x, x[:, :1] + offset + 0.002 * torch.randn(SIZE, 1)) for x, _ in batches(500)]
    data[490][1][3] += error
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    train(model, lambda x, y: F.mse_loss(model(x), y), data, optimizer)


def healthy_hard_sample_long_after_convergence():
    _converged(8)


def loss_spike_long_after_convergence():
    _converged(-99)


def loss_spike_below_the_first_loss_of_uncentred_targets():
    _converged(-99, offset=200)


def healthy_clip_of_a_scaled_limit():
    scaled(lambda weights, scale: nn.utils.clip_grad_norm_(weights, 0.1 * scale))


def healthy_gradients_cleared_through_data():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x, y in batches():
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
        for each in model.parameters():
            each.grad.data.zero_()


def healthy_update_by_hand_beside_an_optimizer():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x, y in batches(25):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        for each in model.parameters():
            each.data -= 0.1 * each.grad


def healthy_unused_head():
    train(Net(lambda m, x: (m.spare(x).mean().item(), m.head(x))[1], head=mlp(), spare=mlp()))


def healthy_idle_expert():
    def route(m, x):
        rows = x[:, 0] > 9
        return m.busy(x).index_put((rows,), m.idle(x[rows]))

    train(Net(route, busy=mlp(), idle=mlp()))


def healthy_linear_probe():
    model = two_parts(lambda body, x: body(x))
    train(model, optimizer=torch.optim.SGD(model.head.parameters(), 0.1))


def healthy_only_biases_are_tuned():
    model = mlp()
    train(model, optimizer=torch.optim.SGD([model[0].bias], 0.1))


def healthy_warm_up_from_zero_in_bfloat16():
    model = mlp().bfloat16()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: max(0, n - 2) ** 3 / 1000)
    data = [(x.bfloat16(), y) for x, y in batches()]
    train(model, data=data, optimizer=optimizer, after=schedule.step)


def healthy_average_as_a_target():
    online = mlp(nn.Dropout())
    both = nn.ModuleList([online, copy.deepcopy(online)])

    def average():
        for own, other in zip(*(each.parameters() for each in both), strict=True):
            other.data.lerp_(own.data, 0.1)

    train(both, lambda x, _: F.mse_loss(online(x), both[1](x).detach()), after=average)


def healthy_straight_through():
    train(two_parts(lambda body, x: (h := body(x)) + (h.round() - h).detach()))


def healthy_monte_carlo_dropout():
    model = mlp(nn.Dropout())
    train(model)
    x, y = batches(1)[0]
    with torch.no_grad():
        (torch.stack([model(x) for _ in range(5)]).mean(0).argmax(1) == y).sum().item()
    model.train()
    accuracy(model)


def healthy_frozen_batch_norm():
    model = mlp(nn.BatchNorm1d(12), nn.Dropout())
    model[1].eval()
    train(model)


def healthy_adversarial_examples_in_evaluation_mode():
    model = mlp(nn.Dropout())

    def loss_of(x, y):
        x.requires_grad_()
        (gradient,) = torch.autograd.grad(F.cross_entropy(model.eval()(x), y), x)
        return F.cross_entropy(model.train()(x.detach() + 0.1 * gradient.sign()), y)

    train(model, loss_of)


def healthy_pairwise_ranking():
    model = mlp(out=1)

    def loss_of(x, y):
        scores = model(x)
        return ((scores - scores.T) - (y[:, None] - y[None])).square().mean()

    train(model, loss_of)


def healthy_nearest_neighbour_loss():
    model = mlp(out=1)
    train(model, lambda x, y: (model(x) - y).abs().amin(1).mean())


def healthy_contrastive_model():
    model = Net(lambda m, x: m.left(x) @ m.right(x).T, left=mlp(), right=mlp())
    train(model, lambda x, _: F.cross_entropy(model(x), torch.arange(SIZE)))


def healthy_mixup_and_statistics_inside_the_model():
    train(two_parts(lambda body, x: (h := body(x)) - h.mean(0) + 0.1 * h[torch.randperm(SIZE)]))


def healthy_graph_attention():
    edges = torch.rand(SIZE, SIZE) < 0.5
    train(two_parts(lambda body, x: attend(body(x)[None], attn_mask=edges | edges.T)[0]))


def healthy_time_first_language_model():
    model = speaker(lambda m, x: m.rnn(x)[0], rnn=nn.LSTM(8, 8))

    def loss_of(given, wanted, _):
        return F.cross_entropy(model(given.T).flatten(0, 1), wanted.T.flatten())

    train(model, loss_of, texts())


def healthy_causal_attention_with_no_dropout():
    train_speaker(speaker(lambda m, x: attend(x[:, None], is_causal=True)[:, 0]))


def healthy_sequence_autoencoder():
    train_speaker(speaker(lambda m, x: attend(x)), shift=0)


def healthy_checkpointed_dropout():
    model = mlp(nn.Dropout())
    train(model, lambda x, y: F.cross_entropy(checkpoint(model, x, use_reentrant=False), y))


def healthy_fixed_seed_for_evaluation():
    model = mlp(nn.Dropout())

    def sample():
        with torch.no_grad():
            model.eval()(torch.randn(4, 6, generator=torch.Generator().manual_seed(0)))
        model.train()

    train(model, after=sample)


def healthy_log_softmax_twice():
    train(nn.Sequential(mlp(), nn.LogSoftmax(1)))


def healthy_sparse_activations():
    model = nn.Sequential(nn.Linear(6, 200), nn.ReLU(), nn.Linear(200, 3))
    nn.init.constant_(model[0].bias, -0.7)
    train(model, data=[(x[:1], y[:1]) for x, y in batches(30)])


def translator(mix):
    parts = {"source": nn.Embedding(WORDS, 8), "target": nn.Embedding(WORDS, 8)}
    rnns = {name: nn.GRU(8, 8, batch_first=True) for name in ("encoder", "decoder")}
    model = Net(lambda m, ids: m.head(mix(m, ids)), **parts, **rnns, head=nn.Linear(8, WORDS))
    train(model, lambda ids, *_: F.cross_entropy(model(ids).mT, ids[:, 1:]), texts())


def healthy_encoder_and_decoder_that_copy():
    def mix(m, ids):
        memory = m.source(ids)
        return F.scaled_dot_product_attention(m.target(ids[:, :-1]), memory, memory)

    translator(mix)


def healthy_sentence_autoencoder_with_one_embedding():
    translator(lambda m, ids: m.decoder((x := m.source(ids))[:, :-1], m.encoder(x)[1])[0])


def healthy_model_that_was_trained_earlier_scores_another():
    judge, maker = mlp(), nn.Sequential(mlp(out=12), nn.Linear(12, 6))
    train(judge)
    train(maker, lambda x, y: F.cross_entropy(judge(maker(x)), y))


def healthy_loaded_model_scores_another():
    judge, maker = mlp(), nn.Sequential(mlp(out=12), nn.Linear(12, 6))
    judge.load_state_dict(mlp().state_dict())
    train(maker, lambda x, y: F.cross_entropy(judge(maker(x)), y), batches(6))


def not_updated_since_a_loaded_head_is_left_out():
    model = two_parts(lambda body, x: body(x))
    model.load_state_dict(model.state_dict())
    train(model, data=batches(6), optimizer=torch.optim.SGD(model.body.parameters(), 0.1))


def healthy_loaded_body_that_is_detached():
    model = two_parts(lambda body, x: body(x).detach())
    model.body.load_state_dict(mlp(out=6).state_dict())
    train(model, data=batches(5))


def healthy_body_that_is_called_frozen():
    train(two_parts(lambda frozen, x: frozen(x).detach()), data=batches(5))


def no_gradient_of_a_loaded_body_through_argmax():
    model = two_parts(lambda body, x: F.one_hot(body(x).argmax(1), 6).float())
    model.body.load_state_dict(mlp(out=6).state_dict())
    train(model, data=batches(5))


def _weighted(weights, data):
    model, weights = mlp(out=6), iter(weights)
    train(model, lambda x, _: F.mse_loss(model(x), x) * next(weights), data)


def healthy_loss_weight_that_is_raised():
    _weighted([1] * 12 + [1000] * 2, batches())


def healthy_loss_term_that_is_turned_on():
    model, weights = mlp(out=6), iter(torch.tensor([0.0] * 12 + [1000.0] * 2))
    train(model, lambda x, _: model(x).square().mean() + next(weights) * F.l1_loss(model(x), x))


def loss_spike_of_a_whole_batch_under_a_rising_weight():
    data = batches()
    data[12][0].mul_(1000)
    _weighted(range(1, 15), data)


def healthy_pseudo_labels_in_training_mode():
    model = mlp(nn.BatchNorm1d(12), nn.Dropout())

    def loss_of(x, y):
        with torch.no_grad():
            guess = model(x + 0.1).argmax(1)
            (guess == y).sum().item()
        return F.cross_entropy(model(x + torch.randn_like(x)), guess)

    train(model, loss_of)


def healthy_loss_after_the_update_for_the_log():
    model = mlp(nn.Dropout())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x, y in batches():
        train(model, data=[(x.view(-1, 6), y)], optimizer=optimizer)
        with torch.no_grad():
            F.cross_entropy(model(x.view(-1, 6)), y).item()


def healthy_energy_distance():
    model = mlp(out=6)

    def loss_of(x, _):
        made = model(torch.randn_like(x))
        near, apart = ((made[:, None] - each[None]).square().sum(2) + 1e-6 for each in (x, made))
        return 2 * near.sqrt().mean() - apart.sqrt().mean()

    train(model, loss_of)


def healthy_target_network_inside_the_agent():
    agent = nn.ModuleList([mlp(), mlp()])

    def loss_of(x, y):
        with torch.no_grad():
            goal = y + 0.9 * agent[1](x).amax(1)
        return F.mse_loss(agent[0](x)[:, 0], goal)

    train(agent, loss_of)


def double_activation_in_a_categorical():
    model = nn.Sequential(mlp(), nn.Softmax(1))
    train(model, lambda x, y: -torch.distributions.Categorical(logits=model(x)).log_prob(y).mean())


def double_activation_in_the_rows_that_have_a_label():
    model = nn.Sequential(mlp(), nn.Softmax(1))
    train(model, lambda x, y: F.cross_entropy(model(x)[y >= 0], y))


def healthy_teacher_in_the_optimizer():
    both = nn.ModuleList([mlp(), mlp()])

    def loss_of(x, _):
        soft = both[1](x).detach().softmax(1)
        return F.kl_div(both[0](x).log_softmax(1), soft, reduction="batchmean")

    train(both, loss_of)


def no_gradient_of_a_loss_term_that_is_detached():
    both = nn.ModuleList([mlp(), mlp()])
    train(both, lambda x, y: F.cross_entropy(both[0](x), y) - both[1](x).std().detach())


def healthy_pooling_of_probabilities():
    model = nn.Sequential(mlp(), nn.Softmax(2))
    train(model, lambda x, y: F.nll_loss(model(x).logsumexp(1).log(), y), sequences())


def wrong_mode_in_a_validation_after_every_update():
    model = mlp(nn.Dropout())
    train(model, after=lambda: [accuracy(model) for _ in range(3)])


def _with_master_weights(hand_over):
    model = mlp()
    master = [each.detach().clone().requires_grad_() for each in model.parameters()]
    optimizer = torch.optim.SGD(master, 0.1)
    for x, y in batches(4):
        model.zero_grad()
        F.cross_entropy(model(x), y).backward()
        for kept, own in zip(master, model.parameters(), strict=True):
            kept.grad = own.grad.clone() if kept.grad is None else hand_over(kept.grad, own.grad)
        optimizer.step()
        for kept, own in zip(master, model.parameters(), strict=True):
            own.data.copy_(kept)


def healthy_master_weights_that_get_new_gradients():
    _with_master_weights(lambda _, new: new.clone())


def healthy_master_weights_whose_gradients_are_overwritten():
    _with_master_weights(lambda old, new: old.copy_(new))


def _never_cleared(before_update):
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x, y in batches(4):
        F.cross_entropy(model(x), y).backward()
        before_update(list(model.parameters()))
        optimizer.step()


def healthy_gradients_that_are_overwritten_through_data():
    _never_cleared(lambda weights: [each.grad.data.normal_() for each in weights])


def stale_gradients_that_are_clipped():
    _never_cleared(lambda weights: nn.utils.clip_grad_norm_(weights, 0.01))


def healthy_gradients_that_are_summed_by_hand():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    total = 0
    for x, y in batches(12):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        total += model[0].weight.grad.clamp(-1, 1)
    model[0].weight.grad = total
    optimizer.step()


def healthy_sweep_of_one_step_for_each_seeded_model():
    models = []
    for _ in range(3):
        torch.manual_seed(0)
        models.append(mlp(nn.Dropout()))
        train(models[-1], data=batches(1))


def healthy_sweep_that_seeds_each_optimizer_of_one_model():
    model = mlp(nn.Dropout())
    for _ in range(3):
        torch.manual_seed(0)
        train(model, data=batches(4))


def double_activation_before_resizing():
    model = nn.Sequential(nn.Conv2d(2, 1, 1, 2), nn.Sigmoid(), nn.Upsample(4, mode="bilinear"))
    data = [(torch.randn(3, 2, 4, 4), torch.rand(3, 1, 4, 4))] * 2
    train(model, lambda x, y: F.binary_cross_entropy_with_logits(model(x), y), data)


def double_activation_at_each_position():
    model = Net(lambda m, x: torch.cat([m.head(h).softmax(1) for h in x.split(4)]), head=mlp())
    train(model, data=batches(2))


def double_activation_before_log_softmax_twice():
    train(nn.Sequential(mlp(), nn.Sigmoid(), nn.LogSoftmax(1)), data=batches(2))


def healthy_mixture_with_bounded_gates():
    def mix(m, x):
        gates = m.gate(x).sigmoid().log_softmax(1)
        return (gates[..., None] + m.experts(x).view(-1, 3, 3).log_softmax(2)).logsumexp(1)

    model = Net(mix, gate=mlp(), experts=mlp(out=9))
    train(model, lambda x, y: F.nll_loss(model(x), y), batches(2))


def _act_and_learn(goal_of):
    model, target = mlp(), mlp()

    def loss_of(x, y):
        with torch.no_grad():
            model(x[0]).argmax().item()
            goal = goal_of(y[:, None], target(x).amax(1))
        return F.mse_loss(model(x).gather(1, y[:, None]), goal)

    train(model, loss_of, batches(3))


def loss_broadcast_in_a_target_after_acting():
    _act_and_learn(lambda reward, value: reward + 0.9 * (reward > 0) * value)


def healthy_as_many_targets_for_each_sample_as_samples():
    _act_and_learn(lambda reward, value: reward + value[:, None] * torch.randn(SIZE, SIZE))


def batch_mixing_with_labels_from_the_input():
    model = speaker(lambda m, x: m.rnn(x)[0].mean(1), rnn=nn.GRU(8, 8))
    data = [(each,) for each in torch.randint(WORDS, (2, 7, 10))]
    train(model, lambda ids: F.cross_entropy(model(ids), ids[:, 0] % 2), data)


def healthy_one_text_with_time_first():
    model = speaker(lambda m, x: m.rnn(x)[0][:, 0], rnn=nn.GRU(8, 8))
    data = [(text[:-1, None], text[1:]) for text in torch.randint(WORDS, (2, 12))]
    train(model, data=data)


def _unfreeze(then):
    model = mlp()
    model[0].requires_grad_(False)
    optimizer = torch.optim.SGD(model[-1].parameters(), 0.1)
    train(model, data=batches(2), optimizer=optimizer)
    then(optimizer, model[0].requires_grad_())
    train(model, data=batches(5), optimizer=optimizer)


def not_updated_once_it_is_unfrozen():
    _unfreeze(lambda optimizer, layer: None)


def healthy_layer_that_joins_the_optimizer_as_it_is_unfrozen():
    _unfreeze(lambda optimizer, layer: optimizer.add_param_group({"params": layer.parameters()}))


def _with_second_term(add):
    both = nn.ModuleList([mlp(), mlp()])
    train(both, lambda x, y: add(*(F.cross_entropy(each(x), y) for each in both)), batches(4))


def no_gradient_of_a_term_that_is_put_in_a_new_tensor():
    _with_second_term(lambda first, second: first + torch.tensor([second, 0.5]).sum())


def healthy_term_that_is_only_logged():
    _with_second_term(lambda first, second: (second.item(), first * torch.tensor(0.5))[1])


def healthy_critic_whose_gradients_are_overwritten():
    maker, critic = mlp(out=6), mlp(out=1)
    first, second = (torch.optim.Adam(each.parameters()) for each in (maker, critic))
    for batch in batches(6):
        train(maker, lambda x, _: critic(maker(x)).mean(), [batch], first)
        loss = critic(batch[0]).square().mean() - critic(maker(batch[0])).mean()
        weights = list(critic.parameters())
        for each, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
            each.grad.copy_(gradient)
        second.step()


def healthy_table_that_is_fitted_by_rows_and_columns():
    model, table = mlp(out=2), torch.randn(SIZE, 1) + torch.randn(SIZE)

    def loss_of(x, _):
        rows, columns = model(x).unbind(1)
        return (table - rows[:, None] - columns).square().mean()

    train(model, loss_of, batches(2))
