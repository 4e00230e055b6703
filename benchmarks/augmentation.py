"""A small CNN on real BreastMNIST, trained with the targeted augmentation and without it: BE for three seeds.

The argument is MedMNIST's breastmnist.npz, whose 28 pixels are enlarged to 224. Both arms have the same network, first
weights, batches and number of steps, and the last weights are scored. Nothing was tuned on the result.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

import scanjudge
from benchmarks.measure import print_table

SEEDS = (0, 1, 2)
EPOCHS = 30
BATCH = 32
KEYS = ("BE", "rBE", "AUC", "AUC_corrupted")


def enlarged(images: np.ndarray) -> np.ndarray:
    return np.stack([Image.fromarray(image).resize((224, 224), Image.Resampling.BICUBIC) for image in images])


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 8, 4, stride=4),
            nn.ReLU(),
            nn.Conv2d(8, 16, 4, stride=4),
            nn.ReLU(),
            nn.Conv2d(16, 16, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(16 * 7 * 7, 2),
        )

    def forward(self, images: np.ndarray) -> torch.Tensor:
        return self.layers(torch.from_numpy(images).float() / 127.5 - 1)

    @torch.no_grad()
    def predict_batch(self, images: np.ndarray) -> torch.Tensor:
        return self(images).softmax(dim=1)


def trained(images: np.ndarray, labels: np.ndarray, seed: int, augment: bool) -> Classifier:
    torch.manual_seed(seed)
    model = Classifier()
    augmentation = scanjudge.Augmentation("breastmnist", seed=seed) if augment else np.asarray
    optimiser = torch.optim.Adam(model.parameters(), 2e-3)
    targets = torch.from_numpy(labels[:, 0]).long()
    loss = nn.CrossEntropyLoss(weight=1 / torch.bincount(targets))  # BE weighs the classes equally
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            inputs = np.stack([augmentation(image) for image in images[batch.numpy()]])
            optimiser.zero_grad()
            loss(model(inputs[:, None]), targets[batch]).backward()
            optimiser.step()
    return model


def main(path: str) -> None:
    torch.set_num_threads(1)
    data = np.load(path)
    images = enlarged(data["train_images"])
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        np.savez(root / "breastmnist_224", test_images=enlarged(data["test_images"]), test_labels=data["test_labels"])
        for arm in ("plain", "augmented"):
            for seed in SEEDS:
                model = trained(images, data["train_labels"], seed, augment=arm == "augmented")
                result = scanjudge.predict(model, "medmnist_c", root, root / arm, seed=seed, batch_size=32, workers=1)
            task = result.tasks["medmnist_c"]
            by_seed = next(score["by_seed"] for score in task.extras["over_seeds"]["scores"] if score["metric"] == "be")
            means = [f"{task.scores[key]:.3f} ± {task.seed_sd[key]:.3f}" for key in KEYS]
            rows.append([arm, ", ".join(f"{value:.1f}" for value in by_seed), *means])
    print_table(("Training", "BE by seed", *KEYS), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
