"""Train a small convolutional classifier on what write_classification.py packed."""

import argparse

import torch
from torch import nn

import shardline as sl


def main(data: str, epochs: int) -> None:
    dataset = sl.open(data)
    image = sl.Image(32, crop="random", scale=(0.5, 1), mean=0.5, std=0.25)
    loader = dataset.shuffle(seed=0).batch(32).collate(sl.collators.Classification(image)).prefetch()
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 5, stride=2), nn.ReLU(), nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, int(dataset.columns["cls"].max()) + 1)),
    )
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for epoch in range(epochs):
        losses, right = [], 0
        for batch in loader:
            scores = model(batch["images"])
            loss = nn.functional.cross_entropy(scores, batch["labels"])
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            losses.append(loss.item())
            right += int((scores.argmax(1) == batch["labels"]).sum())
        print(f"epoch {epoch + 1}: loss {sum(losses) / len(losses):.3f} with {right / len(dataset):.0%} right")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder of the shards")
    parser.add_argument("--epochs", type=int, default=6)
    main(**vars(parser.parse_args()))
