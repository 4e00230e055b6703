"""The features that the scores of whole sets share: those of this run, or those that a result stored.

In a paired task each case stands for both its volumes. In an unpaired one the references come first, in a stratum
that all entries share, and then the generated volumes, in a stratum of the entry's own.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from scanjudge.contract.evidence import Evidence
from scanjudge.contract.inputs import PREDICTION
from scanjudge.core.errors import BadFileError
from scanjudge.core.types import Array, Record
from scanjudge.io.records import fingerprint, read_record
from scanjudge.kinds.ct_generation.inputs import REFERENCE
from scanjudge.kinds.ct_generation.spec import CtSpec
from scanjudge.kinds.ct_generation.summary import Summary
from scanjudge.results.cases import CaseTable
from scanjudge.results.entries import Entry, NotStoredError


@dataclass(frozen=True)
class Side:
    """The real or the generated volumes. Its functions raise `NotStoredError` for what was not kept."""

    measured: Sequence[str]  # all of them, in the order in which they were measured
    rows: Callable[[], Array]  # of FVD's features, in the order of the names
    slices: Callable[[int], Record]  # by plane, of the volume that was measured nth
    summary: Summary | None = None  # in the run itself, and for the whole side
    names: Sequence[str | None] = ()  # the volume of this side, if any, that each case of the evidence stands for

    @classmethod
    def of(cls, summary: Summary, slices: Path | None) -> Side:
        def read_slices(position: int) -> Record:
            try:
                if slices:
                    return read_record(slices / f"{position}.npz", summary.sha256[summary.cases[position]])
            except BadFileError:
                pass
            raise NotStoredError("FID's features were not kept for each volume.")

        return cls(summary.cases, summary.fvd_rows, read_slices, summary)

    def among(self, picks: Array) -> Side:
        return replace(self, summary=None, names=[self.names[pick] for pick in picks])

    def mask(self, volumes: Collection[str] | None = None) -> Array:
        """Which cases of the evidence stand for one of these volumes, by default for any."""
        chosen = set(self.measured if volumes is None else volumes)
        return np.array([name in chosen for name in self.names], bool)

    def positions(self, volumes: Sequence[str]) -> Array:
        """Where in `volumes` each case of their `mask` is."""
        positions = {name: position for position, name in enumerate(volumes)}
        return np.array([positions[name] for name in self.names if name in positions], int)

    def weighed_rows(self, weights: Array) -> tuple[Array, Array]:
        """A row of features for each volume, and the weights as (draw, volume)."""
        return self.rows()[self.positions(sorted(self.measured))], weights[:, self.mask()]


@dataclass(frozen=True)
class Sets:
    spec: CtSpec
    reference: Side
    prediction: Side
    chunk_order: Sequence[str] | None  # of a paired task's cases, by the names of the prediction files
    likeness: Callable[[], Record]  # MS-SSIM for the `pairs` of a sample of the generated `cases`
    memo: dict[bytes, Array] = field(default_factory=dict, init=False)  # for metrics that are computed together

    def among(self, picks: Array) -> Sets:
        return replace(self, reference=self.reference.among(picks), prediction=self.prediction.among(picks))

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

    def _named(self, real: Sequence[str | None], generated: Sequence[str | None]) -> Sets:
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
