"""It skips a bad step, and then has a backward pass in a thread that is not watched."""

import threading

import torch

torch.manual_seed(0)
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for weight in (1, 1, 1, 1, 0, 1):
    loss = torch.log(model(torch.ones(3, 2)).abs() * weight).mean()
    if loss.isfinite():
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

thread = threading.Thread(target=model(torch.ones(1, 2)).sum().backward)
thread.start()
thread.join()
