"""The four metrics, and what they reduce: each image's share of its dataset's scores. Overall is the datasets' mean."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import fmean
from typing import Self

import numpy as np

from scanjudge.contract.evidence import OVERALL, Evidence, Part, Score, Scores, with_overall
from scanjudge.contract.metric import Metric
from scanjudge.core.types import Array, Record
from scanjudge.kinds.medmnist_c.datasets import DATASETS
from scanjudge.metrics.curves import ratio
from scanjudge.results.entries import Entry
from scanjudge.stats.intervals import UNBOUNDED, Bounds

POSITIVE = "positive"  # in a dataset's record, beside each metric's terms; both are (column, image)
_MOST_CLASSES = 100
_MANY_IMAGES = 2000
_FEWER_RESAMPLES = 100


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

    def among(self, rows: Array) -> Self:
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
    def of(cls, name: str, record: Record, predictions: Sequence[Predictions] = ()) -> Self:
        """The record's terms are averaged over each column's positives and negatives, as by `Truth.total`."""
        positive = record[POSITIVE]
        terms = {metric: np.asarray(values, float) for metric, values in record.items() if metric != POSITIVE}
        if DATASETS[name].thresholds:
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

    def summing_to(self, scores: Mapping[str, float]) -> Self:
        """With each of these metrics' terms moved alike, so that they give its score and vary as before."""
        once = np.ones((1, len(self)))
        shifts = {metric: (score - self.total(metric, once)[0]) / len(self.members) for metric, score in scores.items()}
        return replace(self, terms={metric: terms + shifts.get(metric, 0) for metric, terms in self.terms.items()})

    def with_linear_aucs(self) -> Self:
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
        ends = np.cumsum([len(rows) for rows in self.rows])
        for dataset, rows, end in zip(self.datasets, self.rows, ends, strict=True):
            if len(rows):
                yield dataset, rows, slice(end - len(rows), end)

    def among(self, picks: Array) -> Self:
        rows = np.concatenate(self.rows)[picks]
        dataset_of_row = np.repeat(np.arange(len(self.rows)), [len(each) for each in self.rows])[picks]
        return replace(self, rows=[rows[dataset_of_row == n] for n in range(len(self.rows))])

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


def _by_dataset(metric: str, bounds: Bounds, images: Images, weights: Array, settings: object) -> Scores:
    """A dataset counts whole or not at all, as a group takes whole cases. A first-order AUC can pass its bounds."""
    hit_or_miss = metric == "be"  # an image tends to be right under all corruptions, or wrong under all
    scores: dict[Part, Score] = {}
    for dataset, _, span in images.spans():
        draws = np.clip(dataset.total(metric, weights[:, span]), *bounds)
        scores[dataset.name] = Score(draws, images.class_masks[dataset.name], hit_or_miss)
    overall = with_overall(scores)
    if scores:  # a mean over fewer datasets would be another score
        overall[OVERALL].draws[np.isnan([score.draws for score in scores.values()]).any(axis=0)] = np.nan
    return overall


def _auc(key: str, gist: str) -> Metric:
    name = key.lower()
    reduce = partial(_by_dataset, name, (0, 1))
    return Metric(name=name, key=key, higher_is_better=True, reduce=reduce, best=1.0, worst=0.0, description=gist)


METRICS = (
    Metric(
        name="be",
        key="BE",
        higher_is_better=False,
        reduce=partial(_by_dataset, "be", (0, np.inf)),
        best=0.0,
        description="The balanced error under each corruption, in percent of AlexNet's.",
    ),
    Metric(
        name="rbe",
        key="rBE",
        higher_is_better=False,
        reduce=partial(_by_dataset, "rbe", UNBOUNDED),
        description="What each corruption adds to the balanced error, in percent of what it adds to AlexNet's.",
        caveat="rBE can reward worse predictions. BE is the safer ranking.",
    ),
    _auc("AUC", "MedMNIST's AUC on the clean images."),
    _auc("AUC_corrupted", "MedMNIST's AUC, as a mean over corruptions and severities."),
)
METRIC_NAMES = [metric.name for metric in METRICS]


def fitted(metric: Metric, images: Mapping[str, int]) -> Metric:
    """For a task with so many images in each dataset. BE's worst value lets an interval allow for unseen errors."""
    if metric.name == "be" and images:
        all_wrong = [fmean(100 / error for error in DATASETS[name].alexnet.values()) for name in images]
        return replace(metric, worst=max(all_wrong))
    if metric.plugin and sum(images.values()) > _MANY_IMAGES:
        return replace(metric, resamples=min(metric.resamples, _FEWER_RESAMPLES))
    return metric
