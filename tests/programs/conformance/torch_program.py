import task
import torch

torch.set_num_threads(1)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.tensor(task.FIRST_W))

    def forward(self, x, weights):
        print("side effect")
        p = torch.sigmoid(x @ self.w) * weights
        logp = torch.log(p)
        return -logp.mean()


model = Model()
optimizer = torch.optim.SGD(model.parameters(), lr=task.RATE)
for x, weights in task.batches():
    optimizer.zero_grad()
    loss = model(torch.tensor(x), torch.tensor(weights))
    loss.backward()
    optimizer.step()
    print("loss", loss.item())
