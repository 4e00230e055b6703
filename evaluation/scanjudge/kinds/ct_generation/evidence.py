"""What the scores of whole sets share: each side's features, as this run gathered them or as a result stored them.

In a paired task each case stands for both its volumes. In an unpaired one the references come first, in a stratum
that all entries share, and then the generated volumes, in a stratum of the entry's own.
"""

from bisect import insort
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from scanjudge.contract.evidence import Evidence
from scanjudge.contract.task import PREDICTION
from scanjudge.core.errors import BadFileError, Finding
from scanjudge.core.types import Array, Record
from scanjudge.features.preprocess import PLANES
from scanjudge.io.records import fingerprint, read_record
from scanjudge.kinds.ct_generation.inputs import REFERENCE
from scanjudge.kinds.ct_generation.spec import CtSpec
from scanjudge.kinds.ct_generation.training import Copy, TrainingSet
from scanjudge.metrics.diversity import SMALLEST_SIDE, ms_ssim_table
from scanjudge.metrics.feature_sets import Gaussian, Moments
from scanjudge.metrics.resize import Miniature, resized
from scanjudge.results.cases import CaseTable
from scanjudge.results.entries import Entry, NotStoredError


@dataclass(frozen=True)
class Summary:
    """All that is kept of one side. The dicts go by case, in the order of arrival; those not needed are empty."""

    sha256: dict[str, str]  # of the files
    digests: dict[str, str]  # of the voxels; prepared features may lack them
    extent_mm: dict[str, list[float]]
    fvd: dict[str, Array]
    clip: dict[str, Array]
    planes: dict[str, list[Gaussian]]  # by plane: one Gaussian or, for the yardstick, one for each half of the cases
    histogram: Array
    ms_ssim: Array | None  # for each pair of a sample of the volumes
    notices: list[Finding]  # about the headers
    sampled: list[str] = field(default_factory=list)  # the cases of MS-SSIM's sample, unless the features were prepared
    copies: dict[str, Copy] = field(default_factory=dict)
    texts: dict[str, Array] = field(default_factory=dict)  # each reference's prompt as CLIP's vector
    cut: dict[str, bool] = field(default_factory=dict)  # whether that prompt was too long for the model

    @property
    def cases(self) -> list[str]:
        return list(self.extent_mm)

    def fvd_rows(self, cases: list[str] | None = None) -> Array:
        """Of these cases, or else of all by name."""
        return np.stack([self.fvd[case] for case in cases or sorted(self.fvd)])

    def slices(self, plane: str) -> int:
        return sum(half.n for half in self.planes[plane])

    def to_record(self) -> Record:
        """For the references, which have no copies."""
        record: Record = {"cases": self.cases, "sha256": self.sha256, "digests": self.digests}
        record |= {"extent_mm": self.extent_mm, "histogram": self.histogram, "ms_ssim": self.ms_ssim}
        record["notices"] = [astuple(notice) for notice in self.notices]
        for name, rows in (("fvd", self.fvd), ("clip", self.clip), ("text", self.texts)):
            if rows:
                record[name] = np.stack(list(rows.values()))
        if self.cut:
            record["cut"] = list(self.cut.values())
        record["slices"] = {plane: [half.n for half in halves] for plane, halves in self.planes.items()}
        for plane, halves in self.planes.items():
            for n, half in enumerate(halves):
                record |= {f"{plane}_{n}_mean": half.mean, f"{plane}_{n}_factor": half.factor}
        return record

    @classmethod
    def from_record(cls, record: Record) -> Self:
        def by_case(name: str) -> dict[str, Any]:
            return dict(zip(record["cases"], record[name], strict=True)) if name in record else {}

        def halves(plane: str) -> list[Gaussian]:
            sizes = enumerate(record["slices"][plane])
            return [Gaussian(size, record[f"{plane}_{n}_mean"], record[f"{plane}_{n}_factor"]) for n, size in sizes]

        return cls(
            sha256=record["sha256"],
            digests=record.get("digests", {}),
            extent_mm=record["extent_mm"],
            fvd=by_case("fvd"),
            clip=by_case("clip"),
            planes={plane: halves(plane) for plane in record["slices"]},
            histogram=record["histogram"],
            ms_ssim=record.get("ms_ssim"),
            notices=[Finding(*notice) for notice in record.get("notices", ())],
            texts=by_case("text"),
            cut=by_case("cut"),
        )


class Collector:
    """Takes one side's records, in memory that barely grows. The generated side takes `reference` and `training`."""

    def __init__(
        self, spec: CtSpec, *, halves: bool, reference: Summary | None = None, training: TrainingSet | None = None
    ) -> None:
        # The hidden references decide which volumes are sampled, so a participant cannot arrange it.
        self._salt = fingerprint(sorted(reference.digests.values())) if reference else ""
        self._sample_size = spec.ms_ssim.max_volumes if "ms_ssim" in spec.metrics else 0
        self._sample: list[tuple[str, str, Array]] = []  # lot, case and voxels, sorted by lot
        self._seen = Counter[str]()
        self._training = training
        self._shares = 2 if halves else 1
        self._records: dict[str, Record] = {}
        self._moments: dict[str, list[Moments]] = {}
        self._copies: dict[str, Copy] = {}

    def __len__(self) -> int:
        return len(self._records)

    def add(self, case: str, record: Record) -> None:
        for plane in PLANES:
            if plane in record:
                if plane not in self._moments:
                    self._moments[plane] = [Moments(record[plane].shape[1]) for _ in range(self._shares)]
                self._moments[plane][len(self) % self._shares].add(record[plane])
        if record["miniature"] is not None:
            miniature = Miniature(record["miniature"], tuple(record["extent_mm"]))
            if self._sample_size:
                self._draw(case, miniature, record["digest"])
            if self._training and (copy := self._training.copy_in(miniature, record["digest"])):
                self._copies[case] = copy
        self._records[case] = {name: value for name, value in record.items() if name not in (*PLANES, "miniature")}

    def _draw(self, case: str, miniature: Miniature, digest: str) -> None:
        """MS-SSIM's sample is drawn by the volumes' content, so that neither names nor order choose it."""
        self._seen[digest] += 1  # each repeat draws a lot of its own
        lot = fingerprint(self._salt, digest, self._seen[digest])
        if len(self._sample) < self._sample_size or lot < self._sample[-1][0]:
            del self._sample[self._sample_size - 1 :]  # a full sample gives up its last
            insort(self._sample, (lot, case, resized(miniature.windowed(), (SMALLEST_SIDE,) * 3)))

    def by_case(self, name: str) -> Record:
        return {case: record[name] for case, record in self._records.items() if name in record}

    def summary(self) -> Summary:
        """Of the records so far; more may follow."""
        sample = {case: voxels for _, case, voxels in self._sample}
        return Summary(
            sha256=self.by_case("sha256"),
            digests=self.by_case("digest"),
            extent_mm=self.by_case("extent_mm"),
            fvd=self.by_case("fvd"),
            clip=self.by_case("clip"),
            planes={plane: [half.gaussian() for half in halves] for plane, halves in self._moments.items()},
            histogram=np.mean(list(self.by_case("histogram").values()), axis=0),
            ms_ssim=ms_ssim_table(sample.values()) if sample else None,
            sampled=list(sample),
            copies=dict(self._copies),
            notices=[Finding(case, *notice) for case, of_case in self.by_case("notices").items() for notice in of_case],
        )


@dataclass(frozen=True)
class Side:
    """The real or the generated volumes. Its functions raise `NotStoredError` for what was not kept."""

    measured: Sequence[str]  # all of them, in the order in which they were measured
    rows: Callable[[], Array]  # of FVD's features, in the order of the names
    slices: Callable[[int], Record]  # by plane, of the volume that was measured nth
    summary: Summary | None = None  # in the run itself, and for the whole side
    names: Sequence[str | None] = ()  # the volume of this side, if any, that each case of the evidence stands for

    @classmethod
    def of(cls, summary: Summary, slices: Path | None) -> Self:
        def read_slices(position: int) -> Record:
            if slices:
                with suppress(BadFileError):
                    return read_record(slices / f"{position}.npz", summary.sha256[summary.cases[position]])
            raise NotStoredError("FID's features were not kept for each volume.")

        return cls(summary.cases, summary.fvd_rows, read_slices, summary)

    def among(self, picks: Array) -> Self:
        return replace(self, summary=None, names=[self.names[pick] for pick in picks])

    def mask(self, volumes: Collection[str] | None = None) -> Array:
        """Which cases of the evidence stand for one of these volumes, by default for any."""
        chosen = set(self.measured if volumes is None else volumes)
        return np.array([name in chosen for name in self.names], bool)

    def positions(self, volumes: Sequence[str]) -> Array:
        """Where in `volumes` each case of their `mask` is."""
        positions = {name: position for position, name in enumerate(volumes)}
        return np.array([positions[name] for name in self.names if name in positions], int)


@dataclass(frozen=True)
class Sets:
    spec: CtSpec
    reference: Side
    prediction: Side
    chunk_order: Sequence[str] | None  # of a paired task's cases, by the names of the prediction files
    likeness: Callable[[], Record]  # MS-SSIM for the `pairs` of a sample of the generated `cases`
    memo: dict[bytes, Array] = field(default_factory=dict, init=False)  # for metrics that are computed together

    def among(self, picks: Array) -> Self:
        return replace(self, reference=self.reference.among(picks), prediction=self.prediction.among(picks))

    def weighed_rows(self, weights: Array) -> tuple[Array, Array, list[tuple[Array, Array]]]:
        """The real and the generated features, a row a volume, and for each draw how often it takes each side's."""
        sides = self.reference, self.prediction
        real, generated = (side.rows()[side.positions(sorted(side.measured))] for side in sides)
        return real, generated, list(zip(*(weights[:, side.mask()] for side in sides), strict=True))

    def evidence(self, table: CaseTable, files: Mapping[str, str]) -> Evidence:
        """`files` has each prediction's SHA-256. Entries with the same files tie in every resample."""
        real = sorted(self.reference.measured)
        generated = sorted(self.prediction.measured)
        if self.spec.paired:
            return Evidence(generated, table, self._named(real, generated))
        sets = self._named([*real, *[None] * len(generated)], [*[None] * len(real), *generated])
        cases = [f"/{REFERENCE}/{name}" for name in real] + generated  # no prediction's name starts with a slash
        strata = np.repeat([REFERENCE, fingerprint(files)], [len(real), len(generated)])
        return Evidence(cases, table, sets, strata)

    def _named(self, real: Sequence[str | None], generated: Sequence[str | None]) -> Self:
        reference = replace(self.reference, names=real)
        return replace(self, reference=reference, prediction=replace(self.prediction, names=generated))


def restore(entry: Entry, task: str) -> Evidence:
    """Reads no features yet, since ranking on a mean over cases needs none."""
    result = entry.tasks[task]

    def side(role: str, files: Mapping[str, str]) -> Side:
        hashes = list(files.values())
        return Side(
            measured=list(files),
            rows=lambda: entry.resampling(task, "fvd", " with --features")[role],
            slices=lambda position: entry.features(task, role, position, hashes[position]),
        )

    settings = result.provenance.settings
    sets = Sets(
        CtSpec(**{name: settings[name] for name in ("paired", "fvd", "fid", "prdc") if name in settings}),
        side(REFERENCE, result.provenance.references),
        side(PREDICTION, result.extras["files"]),
        result.extras.get("fvd", {}).get("order"),
        partial(entry.resampling, task, "ms_ssim"),
    )
    return sets.evidence(result.cases, result.extras["files"])
