"""A small classifier that learns well for a few dozen steps, and then its loss is NaN."""

import torch
from torch import nn
from torch.nn import functional

FEATURES, CLASSES, EXAMPLES = 16, 4, 64


class Classifier(nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(FEATURES, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        )
        self.head = nn.Linear(width, CLASSES)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.encoder(features))
        return logits


def entropy(logits: torch.Tensor) -> torch.Tensor:
    probabilities = logits.softmax(dim=1)
    log_probabilities = probabilities.log()
    return -(probabilities * log_probabilities).sum(dim=1).mean()


torch.manual_seed(0)
labels = torch.randint(CLASSES, (EXAMPLES,))
examples = torch.randn(CLASSES, FEATURES)[labels] + torch.randn(EXAMPLES, FEATURES)

model = Classifier()
optimizer = torch.optim.Adam(model.parameters(), lr=0.025)

for step in range(60):
    logits = model(examples)
    # The entropy term rewards confident predictions.
    loss = functional.cross_entropy(logits, labels) + 0.1 * entropy(logits)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step:2}  loss {loss.item():.3g}")
