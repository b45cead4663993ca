"""Its model gives its own loss, and `training_step` gives up the batch for which that is NaN."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Regressor(nn.Linear):
    def forward(self, x, prices):
        return nn.functional.mse_loss(super().forward(x), prices.log())  # culprit


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = Regressor(4, 1)

    def training_step(self, batch):
        loss = self.model(*batch)
        return None if loss.isnan() else loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


lightning.seed_everything(0)
x, prices = torch.randn(40, 4), torch.rand(40, 1) + 1
prices[25] = -1
quiet = ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"]
trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, **dict.fromkeys(quiet, False))
trainer.fit(Task(), DataLoader(TensorDataset(x, prices), batch_size=4))
