"""Train a small embedding on what write_reid.py packed, and rank the gallery for each query."""

import argparse
from functools import partial

import torch
from torch import nn

import shardline as sl

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def triplet_loss(features: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Pull each image's farthest match closer than its nearest stranger. This is what needs P x K batches."""
    distances, same = torch.cdist(features, features), targets[:, None] == targets
    return nn.functional.softplus((distances * same).amax(1) - distances.masked_fill(same, torch.inf).amin(1)).mean()


@torch.no_grad()
def rank_one(model: nn.Module, loader: sl.Loader) -> float:
    rows = ((model(batch["images"]), batch["targets"], batch["camid"], batch["is_query"]) for batch in loader)
    features, targets, cameras, query = map(torch.cat, zip(*rows, strict=True))
    distances, same = torch.cdist(features[query], features[~query]), targets[query, None] == targets[~query]
    # Finding a person again on the query's own camera does not count.
    distances[same & (cameras[query, None] == cameras[~query])] = torch.inf
    return same.gather(1, distances.argmin(1, keepdim=True)).float().mean().item()


def main(data: str, height: int, epochs: int) -> None:
    images = sl.open(data)
    layout = partial(sl.collators.ReId, (height, height // 2), mean=MEAN, std=STD, padding=height // 25)
    train = images.where(lambda c: c["split"] == "train").shuffle(seed=0).balanced("person", p=16, k=4)
    test = images.where(lambda c: (c["split"] == "query") | (c["split"] == "gallery")).batch(128)
    loader = train.collate(layout()).to_tuple("images", "targets").prefetch()
    torch.manual_seed(0)
    model = nn.Sequential()
    for channels, wider in ((3, 16), (16, 32)):
        model.extend([nn.Conv2d(channels, wider, 3, stride=2, padding=1), nn.BatchNorm2d(wider), nn.ReLU()])
    model.extend([nn.AdaptiveAvgPool2d((4, 1)), nn.Flatten(), nn.BatchNorm1d(128)])
    classifier = nn.Linear(128, len(sl.collators.ReId.people(images.metadata)))
    optimiser = torch.optim.Adam([*model.parameters(), *classifier.parameters()], 1e-2)
    for epoch in range(1, epochs + 1):
        total = 0.0
        for pixels, targets in loader:
            features = model(pixels)
            loss = nn.functional.cross_entropy(classifier(features), targets) + triplet_loss(features, targets)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}")
    print(f"rank 1: {rank_one(model.eval(), test.collate(layout(train=False)).prefetch()):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder of the shards")
    parser.add_argument("--height", type=int, default=64, help="256 in the standard recipe")
    parser.add_argument("--epochs", type=int, default=6)
    main(**vars(parser.parse_args()))
