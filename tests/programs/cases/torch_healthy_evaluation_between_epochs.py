"""Evaluation comes before training and after each epoch. Its metrics hold NaN for a class that never occurs, and sampling masks logits with -inf."""
# expect: healthy
import torch
from torch import nn


class Precision(nn.Module):
    def forward(self, logits, labels):
        predicted = nn.functional.one_hot(logits[:, :3].argmax(dim=1), 4)
        correct = predicted * nn.functional.one_hot(labels, 4)
        return (correct.sum(dim=0) / predicted.sum(dim=0)).nanmean()


@torch.inference_mode()
def evaluate():
    model.eval()
    logits = model(inputs[-1])
    cutoff = logits.topk(2).values[:, -1:]
    samples = logits.masked_fill(logits < cutoff, float("-inf")).softmax(dim=1).multinomial(1)
    spread = logits[labels[-1] == 3].mean()  # of nothing
    print(f"precision {precision(logits, labels[-1]):.4f} sample {samples[0, 0]} rare {spread:.4f}")
    model.train()
    return nn.functional.cross_entropy(logits, labels[-1])


torch.manual_seed(0)
inputs = torch.randn(5, 16, 6)
labels = inputs[..., :3].argmax(dim=2)
model = nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 4))
precision = Precision()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
best = torch.tensor(float("inf"))
evaluate()

for step in range(12):
    loss = nn.functional.cross_entropy(model(inputs[step % 4]), labels[step % 4])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
    if step % 4 == 3:
        validation_loss = evaluate()
        scheduler.step(validation_loss)
        best = torch.minimum(best, validation_loss)

state = [loss, *model.parameters(), *model.buffers()]
print("finite" if all(torch.isfinite(t).all() for t in state) else "non-finite")
