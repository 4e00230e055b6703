"""The MedMNIST-C kind's record. Its cases are the datasets, and an entry sends each under one or more seeds."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from scanjudge.contract import offers
from scanjudge.contract.definition import Definition
from scanjudge.contract.kind import Kind, Sharing
from scanjudge.contract.task import PREDICTION, Gathered, Input, Scoring, Task
from scanjudge.core.errors import Finding, MissingDataError, excerpt
from scanjudge.core.types import Array, Record
from scanjudge.io.folders import list_files
from scanjudge.io.records import fingerprint
from scanjudge.kinds.medmnist_c.datasets import CLEAN, DATASETS, SEVERITIES, dataset_of, run_name, seed_of
from scanjudge.kinds.medmnist_c.metrics import METRICS, POSITIVE, DatasetTerms, evidence_of, fitted, restore
from scanjudge.kinds.medmnist_c.notes import AGAIN, PREDICTED, noted_images, notes_of
from scanjudge.kinds.medmnist_c.origin import IMAGES
from scanjudge.kinds.medmnist_c.place import RunFiles
from scanjudge.kinds.medmnist_c.published import LABELS, Labels, is_label_file, read_labels
from scanjudge.kinds.medmnist_c.report import REPORT, additions
from scanjudge.kinds.medmnist_c.runs import (
    aucs_left_out,
    breakdown,
    keep,
    kept_predictions,
    over_seeds,
    repeated_seeds,
    run_details,
    run_rows,
)
from scanjudge.kinds.medmnist_c.scores import ScoreArrays
from scanjudge.kinds.medmnist_c.spec import MedMnistSpec
from scanjudge.metrics.robustness import one_hot
from scanjudge.results.cases import CaseTable
from scanjudge.results.model import OVER_SEEDS

ByDataset = Mapping[str, Array]  # the labels
_STARTER = [
    "thresholds: 0.5  # for the binary and multi-label datasets; or by dataset, as {breastmnist: 0.35}",
    "scores: probabilities  # or logits",
    "require_auc: false  # true refuses class labels, which give BE and rBE but no AUC",
    "# seeds: [0, 1, 2]  # the seeds that every entry must bring",
]


def load(definition: Definition) -> Task[MedMnistSpec, ByDataset]:
    spec = definition.spec(MedMnistSpec)
    label_files = RunFiles(datasets=spec.datasets)
    labels = {name: read_labels(file, name) for name, (file,) in label_files.find(definition.folder, None).items()}
    absent = [name for name in spec.datasets or () if name not in labels]
    if labels and absent:
        task_id = definition.folder.id
        raise MissingDataError(f"Task {task_id}: datasets names {excerpt(absent)}, whose labels are not there.")
    reader = ScoreArrays(
        images={name: len(array) for name, array in labels.items()},
        logits=spec.scores == "logits",
        require_auc=spec.needs_auc,
        check_corruptions=spec.check_corruptions,
    )
    left_out_seeds = [run for runs in spec.left_out.values() for run in runs if isinstance(run, int)]
    place = RunFiles(seeds=sorted(set(spec.seeds)) if spec.seeds else None, left_out_seeds=left_out_seeds)
    inputs = {LABELS: Input(Labels(), label_files), PREDICTION: Input(reader, place)}
    task = definition.task(spec, inputs, labels, narrow=lambda every, chosen: {name: every[name] for name in chosen})
    labels = task.truth
    images = {name: reader.images[name] for name in labels}
    selection = replace(task.selection, metrics=tuple(fitted(metric, images) for metric in task.metrics))
    notices = [*_left_out_notices(spec), *_label_notices(labels)]
    return replace(task, selection=selection, keys=selection.keys(list(labels)), notices=notices)


def _left_out_notices(spec: MedMnistSpec) -> Iterator[Finding]:
    for difference, runs in spec.left_out.items():
        names = [f"seed {run}" if isinstance(run, int) else run for run in runs]
        cause = f"runs that were predicted {PREDICTED[difference]} were left out"
        yield Finding.general(cause, excerpt(names, 12), AGAIN[difference])


def _label_notices(labels: ByDataset) -> Iterator[Finding]:
    if resized := [name for name, array in labels.items() if len(array) != DATASETS[name].test_images]:
        cause = "labels differ in number from the official test set behind AlexNet's errors"
        yield Finding.general(cause, excerpt(resized, 12))
    if partial := [name for name, array in labels.items() if not DATASETS[name].truth(array).has_auc.all()]:
        cause = "a class is absent from the labels, and is left out of balanced error and AUC"
        yield Finding.general(cause, excerpt(partial))


def gather(scoring: Scoring[MedMnistSpec, ByDataset], gathered: Gathered) -> None:
    task = scoring.task
    facts = {name: case.facts for name, case in scoring.measured.items()}
    gathered.left_out = aucs_left_out(facts.values())
    metrics = [metric.name for metric in METRICS if metric.name not in gathered.left_out]
    runs = {name: run_details(DATASETS[dataset_of(name)], facts[name], gathered.left_out) for name in facts}
    datasets = []
    breakdowns = {}
    for name, labels in task.truth.items():
        dataset = DATASETS[name]
        seeds = {run: facts[run] for run in facts if dataset_of(run) == name}
        breakdowns[name] = breakdown(dataset, [runs[run] for run in seeds])
        terms = {metric: np.mean([of_seed[metric] for of_seed in seeds.values()], axis=0) for metric in metrics}
        truth = {POSITIVE: dataset.truth(labels).positive}
        gathered.records[name] = {metric: values.astype(np.float32) for metric, values in terms.items()} | truth
        kept = [kept_predictions(dataset, seed_of(run), labels, seeds[run]) for run in seeds if CLEAN in seeds[run]]
        datasets.append(DatasetTerms.of(name, terms | truth, kept).with_linear_aucs())
    gathered.evidence = evidence_of(datasets)
    gathered.table = CaseTable({name: run_rows(run) for name, run in runs.items()})
    gathered.extras = {"datasets": breakdowns, "runs": runs}
    known = task.spec.images | noted_images(notes_of(scoring.files))
    if origins := {name: origin.model_dump() for name, origin in known.items() if name in task.truth}:
        gathered.extras[IMAGES] = origins
    if len(runs) > len(task.truth):
        gathered.extras[OVER_SEEDS] = over_seeds(runs)
        gathered.notices.extend(repeated_seeds(runs))
    gathered.references = {name: fingerprint(labels.tobytes().hex()) for name, labels in task.truth.items()}
    thresholded = [name for name in task.truth if DATASETS[name].thresholds]
    gathered.settings["thresholds"] = {name: task.spec.thresholds_of(DATASETS[name]) for name in thresholded}
    weak = [name for name in task.truth if DATASETS[name].weak_denominators]
    if weak and any(metric.name == "rbe" for metric in task.metrics):
        cause = "rBE divides by a negative or tiny AlexNet difference, where worse predictions can score better"
        gathered.notices.append(Finding.general(cause, excerpt(weak), "Rank on BE."))


def write_perfect(task: Task[MedMnistSpec, ByDataset], target: Path) -> None:
    for name, labels in task.truth.items():
        dataset = DATASETS[name]
        right = labels if dataset.thresholds else one_hot(labels, dataset.classes)
        # Scores of exactly 0 and 1 would be class labels.
        clean = np.where(right, 50.0, -1000.0) if task.spec.scores == "logits" else np.where(right, 1 - 1e-12, 0.0)
        corrupted: Record = dict.fromkeys(dataset.alexnet, np.tile(clean, (SEVERITIES, 1)))
        for seed in task.spec.seeds or (None,):
            np.savez_compressed(target / run_name(name, seed), clean=clean, **corrupted)


def _scheduler() -> offers.Scheduler:
    from scanjudge.kinds.medmnist_c.predicting import schedule

    return schedule


KIND = Kind(
    name="medmnist_c",
    title="MedMNIST-C",
    spec=MedMnistSpec,
    load=load,
    metrics=METRICS,
    sharing=Sharing(restore, keep),
    gather=gather,
    offers=[
        offers.Recognition(lambda folder: any(map(is_label_file, list_files(folder.data))), is_label_file),
        offers.Starter(lambda task: offers.StarterLines(_STARTER)),
        offers.Audit(stand_ins=(), write_perfect=write_perfect),
        offers.Preparing(shipment=lambda task: offers.Shipment(f"medmnist_c: {excerpt(task.truth, 12)}")),
        offers.Leaderboard(additions),
        offers.Predicting(_scheduler),
        REPORT,
    ],
)
