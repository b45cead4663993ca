"""Sparse, complex, float8, meta, nested, quantized, empty and vmapped tensors, on many of which sum or isfinite raises."""
# expect: healthy
import torch
from torch import nn
from torch.func import functional_call, grad, jacfwd, vmap


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(30, 8, sparse=True)
        self.filter = nn.Parameter(torch.randn(5, dtype=torch.complex64))
        self.head = nn.Linear(8, 3)
        self.register_buffer("adjacency", (torch.eye(6) + torch.eye(6).roll(1, 0)).to_sparse())

    def forward(self, tokens):
        x = torch.sparse.mm(self.adjacency, self.embed(tokens))
        x = torch.fft.irfft(torch.fft.rfft(x) * self.filter)
        x = x + (x.detach().to(torch.float8_e4m3fn).float() - x.detach())
        return self.head(x)


def head_loss(parameters, x, label):
    return nn.functional.cross_entropy(functional_call(model.head, parameters, x), label)


with torch.device("meta"):
    assert nn.Linear(8, 3)(torch.zeros(2, 8)).log().shape == (2, 3)

torch.manual_seed(0)
tokens, labels = torch.randint(0, 30, (6, 6)), torch.randint(0, 3, (6, 6))
model = Mixed()
sparse_optimizer = torch.optim.SparseAdam(model.embed.parameters(), lr=1e-2)
optimizer = torch.optim.Adam([model.filter, *model.head.parameters()], lr=1e-2)

for step in range(6):
    loss = nn.functional.cross_entropy(model(tokens[step]), labels[step])
    model.zero_grad()
    loss.backward()
    sparse_optimizer.step()
    optimizer.step()

    x = model.embed.weight.detach()[tokens[step]]
    parameters = {name: value.detach() for name, value in model.head.named_parameters()}
    per_sample = vmap(grad(head_loss), in_dims=(None, 0, 0))(parameters, x, labels[step])
    jagged = torch.nested.nested_tensor([x[:2], x[2:]], layout=torch.jagged)
    strided = torch.nested.nested_tensor([x[:1], x[1:]])
    statistics = [
        per_sample["weight"].norm(),
        jacfwd(torch.tanh)(x[0]).trace(),
        jagged.relu().values().sum(),
        (2 * strided).to_padded_tensor(0.0).sum(),
        (x.to_sparse_csr() @ x.T).sum(),
        torch.quantize_per_tensor(x, 0.1, 0, torch.qint8).dequantize().sum(),
        x.to(torch.float8_e5m2).clone().float().sum(),
        x[:0].exp().sum(),
    ]
    print(f"step {step} loss {loss.item():.4f} statistics {sum(statistics).item():.2f}")

print("finite" if all(torch.isfinite(t).all() for t in model.parameters()) else "non-finite")
