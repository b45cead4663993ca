"""A box with swapped corners has a negative width. An in-place log through a view spoils the base tensor, and the program's own assert stops it. Pattern from jwyang/faster-rcnn.pytorch#349."""
# expect: phase=forward op=log step=4 exit=1
import torch
from torch import nn


def encode(corners, anchor_size):
    targets = torch.zeros_like(corners)
    centres, sizes = targets[:, :2], targets[:, 2:]
    centres.add_(corners[:, :2]).add_(corners[:, 2:]).div_(2 * anchor_size)
    sizes.copy_(corners[:, 2:]).sub_(corners[:, :2]).div_(anchor_size)
    sizes.log_()  # culprit
    return targets.mul_(5.0)


torch.manual_seed(0)
features = torch.randn(8, 6, 10)
origins = 50 * torch.rand(8, 6, 2)
boxes = torch.cat([origins, origins + 10 + 40 * torch.rand(8, 6, 2)], dim=-1)
boxes[4, 1] = boxes[4, 1, [2, 1, 0, 3]]  # flipped left to right without swapping the corners
model = nn.Sequential(nn.Linear(10, 16), nn.ReLU(inplace=True), nn.Linear(16, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

for step in range(8):
    predicted = model(features[step])
    loss = nn.functional.smooth_l1_loss(predicted, encode(boxes[step], 32.0))
    assert torch.isfinite(loss), "the loss is not finite, so training stops"
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
