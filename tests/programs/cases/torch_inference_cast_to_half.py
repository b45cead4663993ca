"""A program that never trains casts large activations down to float16, and LayerNorm turns the infinity into NaN in the output. Pattern from huggingface/transformers#10956."""
# expect: phase=forward op=to_copy|aten.to|half step=3
import torch
from torch import nn


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Linear(8, 16)
        self.decoder = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 3)).half()
        nn.init.normal_(self.encoder.weight, std=2000.0)  # trained in bfloat16

    def forward(self, x):
        hidden = self.encoder(x)
        hidden = hidden.half()  # culprit
        return self.decoder(hidden).float().softmax(dim=-1)


torch.manual_seed(0)
requests = torch.randn(6, 4, 8)
requests[3, 2] *= 40
model = Scorer().eval()

with torch.inference_mode():
    for step, request in enumerate(requests):
        print(f"step {step} confidence {model(request).amax(dim=1).mean().item():.4f}")
