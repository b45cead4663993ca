"""A layout by plain gradient descent, with no module or optimizer. An edge from a node to itself has length 0, where the Euclidean norm taken by hypot has a 0/0 gradient. Pattern from pytorch/pytorch#2421."""
# expect: phase=backward op=hypot step=4
import torch

torch.manual_seed(0)
positions = torch.randn(12, 2, requires_grad=True)
starts = torch.randint(0, 12, (10, 6))
ends = (starts + torch.randint(1, 12, (10, 6))) % 12
ends[4, 2] = starts[4, 2]  # a page that links to itself

for step in range(10):
    offsets = positions[starts[step]] - positions[ends[step]]
    lengths = torch.hypot(offsets[:, 0], offsets[:, 1])  # culprit
    loss = (lengths - 1).square().mean()
    loss.backward()
    with torch.no_grad():
        positions -= 0.1 * positions.grad
    positions.grad = None
    print(f"step {step} loss {loss.item():.4f}")

print("finite" if torch.isfinite(positions).all() else "non-finite")
