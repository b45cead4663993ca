"""Trains a speech model with Lightning, and validates it. Healthy, unless `--fault` is given.

The fault is one clip with fewer frames than its transcript has letters. No alignment exists, so its
CTC loss is infinite. Pattern from pytorch/pytorch#31557. In a healthy run too, the CTC kernel's
scratch output is full of -inf.
"""

# expect: healthy
# expect with --fault: phase=forward op=ctc_loss step=5
import argparse

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FRAMES = 16
LETTERS = 5


class Recognizer(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = nn.LSTM(8, 16, batch_first=True)
        self.head = nn.Linear(16, 10)

    def forward(self, audio):
        return self.head(self.encoder(audio)[0]).log_softmax(dim=-1)

    def loss(self, batch):
        audio, text, frames, letters = batch
        scores = self(audio).transpose(0, 1)
        return nn.functional.ctc_loss(scores, text, frames, letters)  # culprit

    def training_step(self, batch):
        loss = self.loss(batch)
        self.log("loss", loss)
        print(f"step {self.global_step} loss {loss.item()}")
        return loss

    def validation_step(self, batch):
        self.log("validation_loss", self.loss(batch))

    def on_validation_epoch_end(self):
        print(f"validation loss {self.trainer.callback_metrics['validation_loss'].item()}")

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-2)


def clips(frames):
    count = len(frames)
    audio, text = torch.randn(count, FRAMES, 8), torch.randint(1, 10, (count, LETTERS))
    letters = torch.full((count,), LETTERS)
    return DataLoader(TensorDataset(audio, text, frames, letters), batch_size=4)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fault", action="store_true")
    lightning.seed_everything(0)
    frames = torch.randint(2 * LETTERS, FRAMES + 1, (40,))
    if parser.parse_args().fault:
        frames[21] = 3

    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=2,
        gradient_clip_val=1.0,
        callbacks=[lightning.pytorch.callbacks.EarlyStopping("validation_loss")],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Recognizer(), clips(frames[:32]), clips(frames[32:]))


if __name__ == "__main__":
    main()
