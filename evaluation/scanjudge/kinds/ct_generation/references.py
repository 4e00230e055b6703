"""A task's references and prompts as features: measured anew, or taken from what `prepare` stored."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from scanjudge.contract.places.per_case import PerCase
from scanjudge.contract.reader import Files
from scanjudge.core.errors import BadFileError, Finding, GroundTruthError
from scanjudge.core.types import Array, Record
from scanjudge.execution.jobs import Job
from scanjudge.features.settings import PLANES
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import TRAINING, DataRoot
from scanjudge.ground_truth.splits import find_case_list
from scanjudge.io.names import UNREAD_PICTURE_SUFFIXES, split_unread
from scanjudge.io.records import read_record, write_record
from scanjudge.io.source import Source
from scanjudge.kinds.ct_generation.extraction import Extraction
from scanjudge.kinds.ct_generation.inputs import is_picture, named
from scanjudge.kinds.ct_generation.measuring import file_jobs
from scanjudge.kinds.ct_generation.spec import COMPARISON
from scanjudge.kinds.ct_generation.stores import STALE, Store
from scanjudge.kinds.ct_generation.summary import Collector, Summary
from scanjudge.results.folder import writing_to

PREPARED = "prepared.features"
Records = Iterator[tuple[Job[Any], Record]]


@dataclass(frozen=True)
class ReferenceFeatures:
    summary: Summary
    texts: Mapping[str, Array]  # each case's prompt as CLIP's vector, or nothing
    truncated: list[str]  # the cases whose prompt was too long for the model


@dataclass(frozen=True)
class References:
    """`cases` are in the order in which they are measured."""

    store: Store
    cases: list[str]
    prompts: Mapping[str, str] | None

    @property
    def scans(self) -> dict[str, Source]:
        """Nothing, where only their prepared features were shipped."""
        return {case: self.store.scans[case] for case in self.cases} if self.store.scans else {}

    def stored(self, extraction: Extraction) -> tuple[ReferenceFeatures | None, list[Finding]]:
        def read(path: Path) -> ReferenceFeatures:
            record, spec = extraction.read_store(path, self.cases, self.prompts, self.scans), extraction.spec
            self.store.require_scans(record["sha256"])
            sampled = min(spec.ms_ssim.max_volumes, len(self.cases))
            if "ms_ssim" in spec.metrics and (record.get("ms_ssim") is None or len(record["ms_ssim"]) != sampled):
                raise BadFileError(STALE)
            return self._features(Summary.from_record(record), record)

        return self.store.read(read)

    def jobs(self, extraction: Extraction) -> list[Job[Any]]:
        texts: list[Job[Any]] = [] if self.prompts is None else [extraction.text_job(list(self.prompts.values()))]
        return texts + file_jobs(extraction, self.scans, is_reference=True)

    def measured(self, records: Records, collector: Collector, slices: Path | None) -> ReferenceFeatures:
        """Takes the records of `jobs` from the front of `records`."""
        texts = self._texts(records)
        return self._features(collected(islice(records, len(self.cases)), collector, slices), texts)

    def write_store(self, records: Records, extraction: Extraction) -> Summary:
        """From the records of `jobs`."""
        texts = self._texts(records)
        summary = collected(records, Collector(extraction.spec, halves=True), None)
        with writing_to(self.store.folder.data):
            write_record(self.store.target, summary.to_record() | texts, extraction.store_key(self.cases, self.prompts))
        return summary

    def _texts(self, records: Records) -> Record:
        return {} if self.prompts is None else next(records)[1]

    def _features(self, summary: Summary, texts: Record) -> ReferenceFeatures:
        if self.prompts is None:
            return ReferenceFeatures(summary, {}, [])
        truncated = [case for case, is_cut in zip(self.cases, texts["cut"], strict=True) if is_cut]
        return ReferenceFeatures(summary, dict(zip(self.cases, texts["text"], strict=True)), truncated)


def collected(records: Records, collector: Collector, slices: Path | None) -> Summary:
    """Each volume's slice features are written to the folder `slices`, if given, on their way through."""
    for n, (job, record) in enumerate(records):
        if slices and (by_plane := {plane: record[plane] for plane in PLANES if plane in record}):
            with writing_to(slices.parents[3]):
                write_record(slices / f"{n}.npz", by_plane, record["sha256"])
        collector.add(job.case, record)
    return collector.summary()


def require_readable(root: DataRoot) -> None:
    """Where every volume counts, none may be passed over."""
    for name in root.unread(None):
        if (suffix := split_unread(name)[1]) not in UNREAD_PICTURE_SUFFIXES:
            cause = f"a reference is in a format that cannot be read, {suffix}"
            raise GroundTruthError(Finding(name, cause, fix="Convert it to .nii.gz or .mha, or remove it."))


def _unpaired_scans(root: DataRoot, task: str) -> dict[str, Source]:
    """Unlike cases, they may share a name. The folder of `compare` is no task's, so `images/` counts there too."""
    require_readable(root)
    outside_training = [name for name in root.images if not name.lower().startswith(f"{TRAINING}/")]
    names = outside_training if task == COMPARISON and outside_training else root.candidates
    return named([root.source(name) for name in names if not is_picture(name)])


class Scans(PerCase):
    """The references' place. It is empty where only their prepared features were shipped."""

    paired: bool
    beside_training: bool

    def store(self, folder: TaskFolder) -> Store:
        root = replace(folder.root, set_aside=(TRAINING,)) if self.beside_training else folder.root
        if not root.candidates:
            scans = {}
        elif self.paired or folder.layout or find_case_list(folder.home, folder.data):
            scans = folder.references
        else:
            scans = _unpaired_scans(root, folder.id)
        return Store(folder, PREPARED, "prepared features", scans)

    def find(self, folder: TaskFolder, cases: Sequence[str] | None) -> dict[str, Files]:
        return {case: (file,) for case, file in self.store(folder).scans.items()}


def reference_cases(store: Store) -> list[str]:
    """In the order of `<case>.nii.gz`, from which the official FID takes its first hundred."""
    cases, listed = list(store.scans), store.folder.listed_cases
    if not cases and store.path.exists():
        try:
            cases = read_record(store.path, arrays=False)["cases"]
        except BadFileError as error:
            raise store.unusable(error.cause) from None
        if listed is not None and set(listed) != set(cases):
            raise store.unusable("the manifest lists other cases")
    return sorted(cases, key=lambda case: f"{case}.nii.gz")
