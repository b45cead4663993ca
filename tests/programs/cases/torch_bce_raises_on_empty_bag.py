"""Mean pooling over a bag with no items is 0/0, and BCELoss rejects the NaN before there is a loss."""
# expect: phase=forward op=div step=6 exit=1
import torch
from torch import nn


class BagClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(5, 12)
        self.head = nn.Sequential(nn.Linear(12, 8), nn.Tanh(), nn.Linear(8, 1), nn.Sigmoid())

    def forward(self, items, present):
        total = (self.encode(items) * present).sum(dim=1)
        pooled = total / present.sum(dim=1)  # culprit
        return self.head(pooled)


torch.manual_seed(0)
items = torch.randn(10, 8, 7, 5)
sizes = torch.randint(1, 8, (10, 8, 1))
sizes[6, 2] = 0  # a customer with no purchases
present = (torch.arange(7) < sizes).float().unsqueeze(-1)
labels = torch.randint(0, 2, (10, 8, 1)).float()
model = BagClassifier()
criterion = nn.BCELoss()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for step in range(10):
    loss = criterion(model(items[step], present[step]), labels[step])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
