"""What all metrics reduce: each image's share of its dataset's scores, and for a plug-in the predictions themselves."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from scanjudge.contract.evidence import Evidence
from scanjudge.core.types import Array, Record
from scanjudge.kinds.medmnist_c.datasets import DATASETS
from scanjudge.metrics.curves import ratio
from scanjudge.results.entries import Entry

POSITIVE = "positive"  # in a dataset's record, beside each metric's terms; both are (column, image)
_MOST_CLASSES = 100


@dataclass(frozen=True)
class Predictions:
    """What a plug-in's metric is given: one dataset under one seed. The arrays are its alone.

    `labels` is (image,), or (image, label) for ChestMNIST. `clean` is (image, class), and each of `corrupted` is
    (severity, image, class). Both hold probabilities; class labels have become 0 and 1.
    """

    dataset: str
    seed: int | None
    labels: Array
    clean: Array
    corrupted: Mapping[str, Array]

    def among(self, rows: Array) -> Predictions:
        corrupted = {name: scores[:, rows] for name, scores in self.corrupted.items()}
        return replace(self, labels=self.labels[rows], clean=self.clean[rows], corrupted=corrupted)


@dataclass(frozen=True)
class DatasetTerms:
    """A score is the sum, over rows and classes, of the mean term of that class's images.

    `classes` and each metric's `terms` are (row, image), with one row, or one for each label of a multi-label dataset.
    The terms are means over the seeds, so an image is drawn with all its corruptions, severities and seeds.
    """

    name: str
    classes: Array
    terms: Mapping[str, Array]
    predictions: Sequence[Predictions] = ()

    @classmethod
    def of(cls, name: str, record: Record, predictions: Sequence[Predictions] = ()) -> DatasetTerms:
        """The record's terms are averaged over each column's positives and negatives, as by `Truth.total`."""
        positive = record[POSITIVE]
        terms = {metric: np.asarray(values, float) for metric, values in record.items() if metric != POSITIVE}
        if DATASETS[name].thresholded:
            return cls(name, positive, terms, predictions)
        classes = positive.argmax(axis=0)
        positives = positive.sum(axis=1, keepdims=True)
        shares = positives[classes, 0] / np.where(positive, positives, len(classes) - positives)
        by_class = {metric: (values * shares).sum(axis=0, keepdims=True) for metric, values in terms.items()}
        return cls(name, classes[None], by_class, predictions)

    def __len__(self) -> int:
        return int(self.classes.shape[1])

    @cached_property
    def members(self) -> list[tuple[int, Array]]:
        """Each row, with the images of each of its classes."""
        return [
            (row, np.flatnonzero(of_row == n)) for row, of_row in enumerate(self.classes) for n in np.unique(of_row)
        ]

    @property
    def strata(self) -> Array:
        classes = self.classes[0] if len(self.classes) == 1 else np.zeros(len(self))
        return _MOST_CLASSES * list(DATASETS).index(self.name) + classes.astype(np.int16)

    def total(self, metric: str, weights: Array) -> Array:
        """For each row of weights; NaN where those leave a class without an image."""
        total = np.zeros(len(weights))
        for row, images in self.members:
            drawn = weights.take(images, axis=1)
            total += ratio(np.einsum("di,i->d", drawn, self.terms[metric][row, images]), drawn.sum(axis=1))
        return total

    def summing_to(self, scores: Mapping[str, float]) -> DatasetTerms:
        """With each of these metrics' terms moved alike, so that they give its score and vary as before."""
        once = np.ones((1, len(self)))
        shifts = {metric: (score - self.total(metric, once)[0]) / len(self.members) for metric, score in scores.items()}
        return replace(self, terms={metric: terms + shifts.get(metric, 0) for metric, terms in self.terms.items()})

    def with_linear_aucs(self) -> DatasetTerms:
        """DeLong's components sum to twice the AUC. To first order, a resample moves the AUC as it moves that sum."""
        once = np.ones((1, len(self)))
        aucs = [metric for metric in self.terms if metric.startswith("auc")]
        return self.summing_to({metric: self.total(metric, once)[0] / 2 for metric in aucs})


@dataclass(frozen=True)
class Images:
    """Those of several datasets, one dataset after another. `rows` has the places of each dataset's images."""

    datasets: Sequence[DatasetTerms]
    rows: Sequence[Array]

    def spans(self) -> Iterator[tuple[DatasetTerms, Array, slice]]:
        """Each dataset that has any image here, its rows, and where these lie among all images."""
        start = 0
        for dataset, rows in zip(self.datasets, self.rows, strict=True):
            if len(rows):
                yield dataset, rows, slice(start, start + len(rows))
            start += len(rows)

    def among(self, picks: Array) -> Images:
        datasets, picked = [], []
        for dataset, rows, span in self.spans():
            datasets.append(dataset)
            picked.append(rows[picks[(picks >= span.start) & (picks < span.stop)] - span.start])
        return Images(datasets, picked)

    @cached_property
    def class_masks(self) -> dict[str, list[Array]]:
        """For each dataset, a mask over all images for each of its classes."""
        masks = {}
        for dataset, rows, span in self.spans():
            of_classes = np.zeros((len(dataset.members), sum(map(len, self.rows))), bool)
            of_classes[:, span] = [np.isin(rows, images) for _, images in dataset.members]
            masks[dataset.name] = list(of_classes)
        return masks

    def subjects(self) -> Iterator[tuple[str, Predictions]]:
        for dataset, rows, _ in self.spans():
            for predictions in dataset.predictions:
                yield dataset.name, predictions.among(rows)


def evidence_of(datasets: Sequence[DatasetTerms]) -> Evidence:
    """A case is a dataset, and its images are drawn singly, within their class."""
    return Evidence(
        cases=[dataset.name for dataset in datasets for _ in range(len(dataset))],
        shared=Images(datasets, [np.arange(len(dataset)) for dataset in datasets]),
        strata=np.concatenate([dataset.strata for dataset in datasets]),
    )


def restore(entry: Entry, task: str) -> Evidence:
    """The terms are stored in single precision, and the scores exactly."""
    result = entry.tasks[task]
    datasets = []
    for name in sorted(result.provenance.references):
        dataset = DatasetTerms.of(name, entry.resampling(task, name))
        keys = [key for key in result.keys if key.part == name and key.metric in dataset.terms]
        datasets.append(dataset.summing_to({key.metric: result.scores[key.name] for key in keys}))
    return evidence_of(datasets)
