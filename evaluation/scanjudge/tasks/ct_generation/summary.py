"""All that is kept of one side's volumes. Slice features are folded into moments as they arrive."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from scanjudge.core.types import Array, Record
from scanjudge.metrics.frechet import Gaussian, Moments
from scanjudge.tasks.ct_generation.spec import PLANES


@dataclass
class Summary:
    """`planes` has one Gaussian per plane or, for the report's yardstick, one for each half of the cases."""

    sha256: dict[str, str] = field(default_factory=dict)
    extent_mm: dict[str, list[float]] = field(default_factory=dict)
    fvd: dict[str, Array] = field(default_factory=dict)
    clip: dict[str, Array] = field(default_factory=dict)
    planes: dict[str, list[Gaussian]] = field(default_factory=dict)
    histogram: Array = field(default_factory=lambda: np.zeros(1))

    @classmethod
    def of(cls, records: Iterable[tuple[str, Record]], halves: bool) -> Summary:
        summary, moments = cls(), dict[str, list[Moments]]()
        for n, (case, record) in enumerate(records):
            for name in ("sha256", "extent_mm", "fvd", "clip"):
                if name in record:
                    getattr(summary, name)[case] = record[name]
            summary.histogram = summary.histogram + (record["histogram"] - summary.histogram) / (n + 1)
            for plane in set(PLANES) & set(record):
                if plane not in moments:
                    moments[plane] = [Moments(record[plane].shape[1]) for _ in range(1 + halves)]
                moments[plane][n % (1 + halves)].add(record[plane])
        summary.planes = {
            plane: [half.gaussian() for half in moments.pop(plane)] for plane in PLANES if plane in moments
        }
        return summary

    def plane(self, name: str) -> Gaussian:
        return reduce(Gaussian.joined, self.planes[name])

    def to_record(self) -> Record:
        record: Record = {"cases": list(self.sha256), "sha256": self.sha256, "extent_mm": self.extent_mm}
        record["histogram"] = self.histogram
        record |= {
            name: np.stack(list(rows.values())) for name, rows in (("fvd", self.fvd), ("clip", self.clip)) if rows
        }
        record["slices"] = {plane: [half.n for half in halves] for plane, halves in self.planes.items()}
        for plane, halves in self.planes.items():
            for n, half in enumerate(halves):
                record |= {f"{plane}_{n}_mean": half.mean, f"{plane}_{n}_factor": half.factor}
        return record

    @classmethod
    def from_record(cls, record: Record) -> Summary:
        fvd, clip = (
            dict(zip(record["cases"], record[name], strict=True)) if name in record else {} for name in ("fvd", "clip")
        )
        planes = {
            plane: [
                Gaussian(size, record[f"{plane}_{n}_mean"], record[f"{plane}_{n}_factor"])
                for n, size in enumerate(sizes)
            ]
            for plane, sizes in record["slices"].items()
        }
        return cls(record["sha256"], record["extent_mm"], fvd, clip, planes, record["histogram"])
