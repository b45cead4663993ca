"""A state with no legal action masks every logit, so Categorical normalises -inf by -inf and raises. Pattern from entity-neural-network/incubator#186."""
# expect: phase=forward op=sub|logsumexp step=5 exit=1
import torch
from torch import nn
from torch.distributions import Categorical


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 4))

    def forward(self, observations, legal):
        logits = self.body(observations).masked_fill(~legal, float("-inf"))
        return Categorical(logits=logits)  # culprit


torch.manual_seed(0)
observations = torch.randn(10, 8, 6)
legal = torch.rand(10, 8, 4) < 0.6
legal[..., 0] = True
legal[5, 3] = False  # the game is over, but the state was still queued
model = Policy()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for step in range(10):
    policy = model(observations[step], legal[step])
    actions = policy.sample()
    rewards = (actions == 1).float() - 0.25
    loss = -(policy.log_prob(actions) * rewards).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
