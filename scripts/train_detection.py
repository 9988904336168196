"""Train a small detector on what write_detection.py packed.

Each cell of a grid tells the class and the size of the box whose middle lies in it, or 0 for none.
"""

import argparse

import torch
from torch import nn

import shardline as sl

GRID = 8


def loss_of(outputs: torch.Tensor, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    real = torch.arange(batch["boxes"].shape[1]) < batch["counts"][:, None]
    boxes, sample = batch["boxes"][real], real.nonzero()[:, 0]
    column, row = (boxes[:, :2] * GRID).long().clamp(max=GRID - 1).T
    classes = torch.zeros(len(outputs), GRID, GRID, dtype=torch.int64)
    classes[sample, row, column] = batch["labels"][real][:, 0]
    sizes = nn.functional.l1_loss(outputs[sample, :2, row, column], boxes[:, 2:], reduction="sum")
    return (nn.functional.cross_entropy(outputs[:, 2:], classes, reduction="sum") + sizes) / len(outputs)


def main(data: str, epochs: int) -> None:
    dataset = sl.open(data)
    image = sl.Image(8 * GRID, crop="random", scale=(0.6, 1), flip=True, mean=0.5, std=0.25)
    layout = sl.collators.Detection(image, box_format="cxcywh", normalized=True, min_visible=0.3, drop="crowd")
    loader = dataset.shuffle(seed=0).batch(16).collate(layout).prefetch()
    torch.manual_seed(0)
    model = nn.Sequential()
    for inputs, outputs in ((3, 16), (16, 32), (32, 32)):
        model.extend([nn.Conv2d(inputs, outputs, 4, stride=2, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()])
    model.append(nn.Conv2d(32, 2 + len(dataset.metadata["classes"]), 3, padding=1))
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for epoch in range(epochs):
        losses = []
        for batch in loader:
            loss = loss_of(model(batch["images"]), batch)
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            losses.append(loss.item())
        print(f"epoch {epoch + 1}: loss {sum(losses) / len(losses):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder of the shards")
    parser.add_argument("--epochs", type=int, default=6)
    main(**vars(parser.parse_args()))
