"""Trains a small convolutional network with PyTorch, on Ferrule and on its own CPU backend.

PJRT_DEVICE=FERRULE python examples/train_torch.py
"""

import copy

import torch
import torch_xla
from torch import nn

BATCH, CLASSES = 64, 10


def train(
    model: nn.Module, images: torch.Tensor, labels: torch.Tensor, device: torch.device
) -> list[float]:
    """The mean loss of each epoch."""
    model = copy.deepcopy(model).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    means = []
    for _ in range(4):
        losses = []
        for x, y in zip(images.split(BATCH), labels.split(BATCH), strict=True):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x.to(device)), y.to(device))
            loss.backward()
            optimizer.step()
            torch_xla.sync()
            losses.append(loss.item())
        means.append(sum(losses) / len(losses))
    return means


def main() -> None:
    torch.manual_seed(0)
    # Each class is a pattern under noise.
    labels = torch.randint(CLASSES, (8 * BATCH,))
    images = torch.randn(CLASSES, 3, 16, 16)[labels] + 3 * torch.randn(
        len(labels), 3, 16, 16
    )
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(16 * 8 * 8, 128),
        nn.GELU(),
        nn.Linear(128, CLASSES),
    )
    devices = {
        torch_xla.real_devices()[0]: torch_xla.device(),
        "cpu": torch.device("cpu"),
    }
    losses = {name: train(model, images, labels, d) for name, d in devices.items()}
    for name, means in losses.items():
        print(f"{name:14} losses", *(f"{mean:.4f}" for mean in means))
    torch.testing.assert_close(*losses.values(), rtol=1e-3, atol=0)


if __name__ == "__main__":
    main()
