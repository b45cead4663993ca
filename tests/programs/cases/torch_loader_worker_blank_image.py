"""Min-max scaling of a blank image is 0/0. It happens in a data loader worker, so the batch arrives with NaN in it. Pattern from albumentations-team/albumentations#1742."""
# expect: phase=input op=input step=5
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Scans(Dataset):
    def __init__(self):
        self.images = torch.rand(32, 1, 8, 8)
        self.images[21] = 0  # a slice outside the body
        self.labels = torch.randint(0, 2, (32,))

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image = self.images[index]
        scaled = (image - image.min()) / (image.max() - image.min())  # culprit
        return scaled, self.labels[index]


def main():
    torch.manual_seed(0)
    loader = DataLoader(Scans(), batch_size=4, num_workers=2)
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

    for step, (images, labels) in enumerate(loader):  # culprit
        logits = model(images)  # culprit
        loss = nn.functional.cross_entropy(logits, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
