"""A custom activation has a stable forward, but its backward takes exp of a large input and divides inf by inf. Pattern from davisking/dlib#1938."""
# expect: phase=backward op=exp step=7
import torch
from torch import nn


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * torch.sigmoid(x)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        grown = torch.exp(x)  # culprit
        gate = grown / (1 + grown)
        return grad * gate * (1 + x * (1 - gate))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(8, 16)
        self.down = nn.Linear(16, 3)

    def forward(self, x):
        return self.down(Swish.apply(self.up(x)))


torch.manual_seed(0)
inputs = torch.randn(10, 8, 8)
inputs[7, 0] = 255.0  # one image was not scaled
labels = torch.randint(0, 3, (10, 8))
model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

for step in range(10):
    loss = nn.functional.cross_entropy(model(inputs[step]), labels[step])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")

state = [loss, *model.parameters(), *model.buffers()]
print("finite" if all(torch.isfinite(t).all() for t in state) else "non-finite")
