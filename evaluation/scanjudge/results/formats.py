"""Converts what releases 0.1 and 0.2 stored, in format 1, as it is read. No other module knows an older format."""

import hashlib
import math
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import numpy as np

from scanjudge.core.errors import BadFileError, excerpt
from scanjudge.core.types import Array, Record
from scanjudge.io import records
from scanjudge.io.records import fingerprint
from scanjudge.io.tables import patient_columns
from scanjudge.results.cases import mean
from scanjudge.results.keys import MetricFacts
from scanjudge.results.model import ScoredTask
from scanjudge.stats.intervals import Support

# Each kind of those releases, with its reader and the fields of a manifest that are now that reader's.
_READERS = {
    "classification": ("PredictionTable", ("scheme", "needs_probabilities")),
    "ct_generation": ("CtVolume", ("intensity", "check_hounsfield", "as_simpleitk")),
    "detection": ("DetectionMap", ("geometry", "connectivity")),
    "medmnist_c": ("ScoreArrays", ("images", "logits", "require_auc")),
    "segmentation": ("LabelRuns", ("geometry", "label_space", "label_map", "threshold")),
    "synthesis": ("Volume", ("geometry",)),
}
_RENAMED_BUNDLES = {"brats2024_met": "brats2025_met"}  # its first version had the rules of 2025
_LESION_COUNTS = ("lesion_tp", "lesion_fp", "lesion_fn")
_COUNTS_BEHIND = {
    "lesion_dice": _LESION_COUNTS,
    "lesion_hd95": _LESION_COUNTS,
    "lesion_nsd": _LESION_COUNTS,
    "lesion_f1": ("object_tp", "object_fp", "object_fn"),
}
_COUNT_ONLY = (
    "stored with each reference's count of voxels only, which cannot show that the ground truth was the same. "
    "Score them again to be sure."
)
_DRAWN_BY_CASE = (
    "a plug-in's score of the whole set was resampled by case, not by patient, so its interval may be too narrow. "
    "Score them again."
)


def current_task(task: ScoredTask, read_record: Callable[[str], Record]) -> ScoredTask:
    """`read_record` gives one of the task's resampling records, converted."""
    if not task.entered:
        return task
    is_first_release = not task.metrics
    task = replace(task, metrics=_facts(task))
    if is_first_release:
        task = _from_first_release(task)
    task = _with_patients(task)
    superseded = _superseded_rules(task)
    provenance = replace(
        task.provenance,
        settings=_settings(task) | dict.fromkeys(superseded, True),
        # A newer result lacks these settings, which makes a difference only where they are listed as changed.
        changed=[*task.provenance.changed, *(rule for rule, bears in superseded.items() if bears)],
        kind_from_plugin=task.kind not in _READERS,
        bundles={_RENAMED_BUNDLES.get(name, name): version for name, version in task.provenance.bundles.items()},
    )
    if task.kind == "classification":
        provenance = replace(provenance, references={"labels": _digest_of_labels(read_record("answers"))})
    return replace(task, provenance=provenance)


def _facts(task: ScoredTask) -> dict[str, MetricFacts]:
    """Format 1 has no worst values, and release 0.1 no facts at all. The kinds lie above this layer."""
    if task.kind not in _READERS:
        return task.metrics
    kind = pkgutil.resolve_name(f"scanjudge.kinds.{task.kind}.kind:KIND")
    built_in = {metric.name: metric.facts for metric in kind.metrics}
    of_plugins = {name: facts for name, facts in task.metrics.items() if facts.plugin}
    known = built_in | of_plugins
    return {name: known[name] for name in task.metrics or [key.metric for key in task.keys] if name in known}


def _from_first_release(task: ScoredTask) -> ScoredTask:
    """Release 0.1 stored no `changed`, and no digest for a failed case."""
    provenance = task.provenance
    by_name = [name for name in ("label_map", "nsd_tolerance_mm") if isinstance(provenance.settings.get(name), dict)]
    references = dict.fromkeys(task.cases.failed, "") | provenance.references
    task = replace(task, provenance=replace(provenance, changed=by_name, references=references))
    if task.kind != "segmentation":
        return task
    caveats = [_COUNT_ONLY] if any(digest.endswith(" voxels") for digest in references.values()) else []
    means = _corrected_means(task)
    if means:
        caveats.append(
            f"{excerpt(means)} computed again from the cases. Release 0.1 counted a case with nothing to score as "
            "perfect, and it is now left out."
        )
    return replace(task, scores=task.scores | means, caveats=caveats)


def _with_patients(task: ScoredTask) -> ScoredTask:
    """Format 1 held a column of patients as any other groups."""
    columns = list(dict.fromkeys(group.column for group in task.groups))
    fitting = patient_columns(columns)
    if len(fitting) != 1:
        return task
    task = replace(task, patient_column=columns[fitting[0]])
    has_repeats = len(set(task.patients.values())) < len(task.patients)
    if has_repeats and any(facts.needs_stored_draws for facts in task.metrics.values()):
        return replace(task, caveats=[*task.caveats, _DRAWN_BY_CASE])
    return task


def _corrected_means(task: ScoredTask) -> dict[str, float]:
    means = {}
    for key, column in task.columns().items():
        values = [value for value in column.values() if value is not None]
        if values and not math.isclose(mean(values), task.scores[key.name], abs_tol=1e-12):
            means[key.name] = mean(values)
    return means


def _settings(task: ScoredTask) -> dict[str, Any]:
    """As they were in force, in today's spelling."""
    settings = dict(task.provenance.settings)
    if task.kind == "segmentation":
        settings["references_read_as"] = []
    elif task.kind == "classification":
        del settings["labels"], settings["classes"]  # the digest shows what these did
        usual = "quadratic" if settings["mode"] == "ordinal" else "none"
        settings["kappa_weights"] = settings["kappa_weights"] or usual
    elif task.kind == "ct_generation" and "clip" in settings and settings["prompts"] is None:
        settings["clip"] = settings["clip"] | {"prompts": False}
    return settings


def _digest_of_labels(answers: Record) -> str:
    """Format 1 took the table in the order of its rows."""
    scheme = answers["scheme"]
    columns = {"binary": scheme["classes"][1:], "multi_label": scheme["labels"]}.get(scheme["mode"], scheme["classes"])
    labels = hashlib.sha256(np.packbits(answers["reference"].T).tobytes()).hexdigest()
    return fingerprint(answers["cases"], columns, labels)


def _superseded_rules(task: ScoredTask) -> dict[str, bool]:
    """The rules that the same settings no longer give, and whether each bears on this task's scores."""
    settings = task.provenance.settings
    worst = settings.get("on_missing") == "worst" and _has_other_worst_values(task)
    lesions = settings.get("both_empty") == "skip" and any(map(_scores_no_lesion, _rows(task, task.cases.values)))
    return {"an earlier release's worst values": worst, "an earlier release's rule for no lesions": lesions}


def _has_other_worst_values(task: ScoredTask) -> bool:
    """Format 1 let a case that was sent count worse than a missing one."""
    settings = task.provenance.settings
    if task.kind == "synthesis":  # errors had no cap
        return not task.metrics.keys().isdisjoint({"mae", "mse"})
    if not task.cases.failed:
        return False
    if task.kind == "detection":  # a failed case was one false positive
        return True
    if task.kind == "classification":  # it was a wrong answer
        of_one_choice = {"f1", "precision", "crg"} if settings["mode"] in ("multi_class", "ordinal") else set()
        return not task.metrics.keys().isdisjoint({"ap", "ece", "kappa", *of_one_choice})
    if "pooled_dice" in task.metrics:
        return True
    return settings.get("both_empty") == "skip" and ("volume_rmse" in task.metrics or _failed_beats_another(task))


def _failed_beats_another(task: ScoredTask) -> bool:
    """In a region that its reference lacks, a failed case now takes the worst value of any case."""
    for key in task.keys:
        merits = [key.sign * row[key.metric] for row in _rows(task, task.cases.values) if key.metric in row]
        failed = [key.sign * row[key.metric] for row in _rows(task, task.cases.failed) if key.metric in row]
        if failed and max(failed) > min(merits):
            return True
    return False


def _rows(task: ScoredTask, cases: Iterable[str]) -> Iterator[Mapping[str, float]]:
    return (row for case in cases for row in task.cases.values[case].values())


def _scores_no_lesion(row: Mapping[str, float]) -> bool:
    return any(all(row.get(name) == 0 for name in counts) for metric, counts in _COUNTS_BEHIND.items() if metric in row)


def current_record(task: ScoredTask, name: str, record: Record) -> Record:
    """One of the task's resampling records."""
    if name == "plugin-draws":
        return record | {f"{key} support": astuple(Support.of([cases])) for key, cases in record["cases"].items()}
    if task.kind == "classification":  # its cases were in the order of the table's rows
        by_id = sorted(range(len(record["cases"])), key=record["cases"].__getitem__)
        return _reordered(record, by_id) | {"cases": sorted(record["cases"])}
    if task.kind == "ct_generation" and name == "ms_ssim":
        return record | {"cases": sorted(task.cases.values)[: len(record["pairs"])]}
    if task.kind == "ct_generation" and name == "fvd" and "by_name" not in record:  # in the order of the chunks
        return _reordered(record, np.argsort(task.extras["fvd"]["order"]).tolist())
    return record


def _reordered(record: Record, rows: list[int]) -> Record:
    return {name: value[rows] if isinstance(value, np.ndarray) else value for name, value in record.items()}


def manifest_entry(stored: Record) -> Record:
    """A task of a participants' manifest, which had the fields of its reader and place among its own."""
    entry = dict(stored)
    kind = entry.get("kind")
    place: Record = {"type": "PerCase"}
    fields: tuple[str, ...]
    if entry.pop("checked_as", None):
        name, fields = "Content", ("max_bytes",)
        place["template"] = "{case}" + entry.pop("suffix", "")
        entry["checked_in_part"] = True
    elif kind in _READERS:
        name, fields = _READERS[kind]
    else:
        raise BadFileError("it has a kind of task that this version does not know", fix="Ask for a new manifest.")
    reader: Record = {"type": name} | {field: entry.pop(field) for field in fields if field in entry}
    if kind == "classification":
        reader["task"] = entry.get("id")
        place = {"type": "PredictionFiles"}
    elif kind == "medmnist_c":
        entry["cases"] = list(reader.get("images", ()))
        place = {"type": "RunFiles", "seeds": entry.pop("seeds", None)}
    elif unpaired := entry.pop("unpaired", None):
        place = {"type": "Unpaired", **unpaired}
    return entry | {"reader": reader, "place": place}


def prepared_keys(
    version: int, blocks: Record, usual: Record, idle: set[str], cases: Sequence[str], prompts: object
) -> set[str]:
    """Those of prepared features held every setting. The `idle` ones are tried as they are now, and as `usual`.

    `blocks` and `usual` have the settings and the weights of each network.
    """
    unchanged = {}
    for metric, (settings, weights) in blocks.items():
        kept = {name: value for name, value in settings.items() if name not in idle}
        restored = {name: value for name, value in usual[metric][0].items() if name in idle}
        unchanged[metric] = kept | restored, weights
    keys = [fingerprint(version, tried, checked) for tried in (blocks, unchanged) for checked in (True, False)]
    return {fingerprint(key, list(cases), prompts) for key in keys}


def prepared_features(path: Path, keys: set[str], extents_mm: Iterable[tuple[str, Array]]) -> Record | None:
    """If they have one of `keys`. They could come from blank references, or from a header's placeholder spacing."""
    for key in keys:
        try:
            record = records.read_record(path, key)
        except BadFileError:
            continue
        if record["histogram"].max() > 0.999:
            raise BadFileError("stored from references that fill only a sliver of the window; set `intensity`")
        for case, extent_mm in extents_mm:
            if not np.allclose(sorted(extent_mm), sorted(record["extent_mm"][case]), rtol=1e-3):
                raise BadFileError("stored under another reading of a reference's header")
        return record
    return None
