"""Two networks, two optimizers and a double backward. A dead critic gives a gradient of norm 0, whose 0/0 the derivative of norm masks itself."""
# expect: healthy
import torch
from torch import nn

torch.manual_seed(0)
generator = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 2))
critic = nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 1))
nn.init.constant_(critic[0].bias, -0.5)  # every unit is off near the origin
generator_optimizer = torch.optim.Adam(generator.parameters(), lr=1e-3, betas=(0.0, 0.9))
critic_optimizer = torch.optim.Adam(critic.parameters(), lr=1e-3, betas=(0.0, 0.9))

for step in range(10):
    real = torch.randn(32, 2)
    fake = generator(torch.randn(32, 4))
    between = torch.lerp(real, fake.detach(), torch.rand(32, 1)).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    penalty = (slope.norm(dim=1) - 1).square().mean()
    loss = critic(fake.detach()).mean() - critic(real).mean() + 10 * penalty
    critic_optimizer.zero_grad()
    loss.backward()
    critic_optimizer.step()

    generator_loss = -critic(fake).mean()
    generator_optimizer.zero_grad()
    generator_loss.backward()
    generator_optimizer.step()
    print(f"step {step} loss {loss.item():.4f} generator {generator_loss.item():.4f}")

state = [loss, *generator.parameters(), *generator.buffers(), *critic.parameters()]
print("finite" if all(torch.isfinite(t).all() for t in state) else "non-finite")
