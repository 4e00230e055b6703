"""All that is kept of one side's volumes, gathered as they arrive in memory that barely grows with their number."""

from __future__ import annotations

from collections import Counter
from dataclasses import astuple, dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from scanjudge.core.errors import Finding
from scanjudge.core.types import Array, Record
from scanjudge.features.settings import PLANES
from scanjudge.io.records import fingerprint
from scanjudge.kinds.ct_generation.spec import CtSpec
from scanjudge.kinds.ct_generation.training import Copy, TrainingSet
from scanjudge.metrics.diversity import SMALLEST_SIDE, ms_ssim_table
from scanjudge.metrics.frechet import Gaussian, Moments
from scanjudge.metrics.resize import Miniature, resized


@dataclass(frozen=True)
class Summary:
    """The dicts go by case, in the order of arrival. What no metric in use needs is empty."""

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

    def plane(self, name: str) -> Gaussian:
        return reduce(Gaussian.joined, self.planes[name])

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
    def from_record(cls, record: Record) -> Summary:
        def by_case(name: str) -> dict[str, Any]:
            return dict(zip(record["cases"], record[name], strict=True)) if name in record else {}

        planes = {
            plane: [
                Gaussian(size, record[f"{plane}_{n}_mean"], record[f"{plane}_{n}_factor"])
                for n, size in enumerate(sizes)
            ]
            for plane, sizes in record["slices"].items()
        }
        return cls(
            sha256=record["sha256"],
            digests=record.get("digests", {}),
            extent_mm=record["extent_mm"],
            fvd=by_case("fvd"),
            clip=by_case("clip"),
            planes=planes,
            histogram=record["histogram"],
            ms_ssim=record.get("ms_ssim"),
            notices=[Finding(*notice) for notice in record.get("notices", ())],
            texts=by_case("text"),
            cut=by_case("cut"),
        )


class _Sample:
    """Up to `size` volumes for MS-SSIM, drawn by their content, so that neither names nor order choose them."""

    def __init__(self, size: int, salt: str) -> None:
        self._size = size
        self._salt = salt
        self._seen = Counter[str]()
        self._by_lot: dict[str, tuple[str, Array]] = {}

    def offer(self, case: str, miniature: Miniature, digest: str) -> None:
        self._seen[digest] += 1  # each repeat draws a lot of its own
        lot = fingerprint(self._salt, digest, self._seen[digest])
        if len(self._by_lot) == self._size:
            if lot > max(self._by_lot):
                return
            del self._by_lot[max(self._by_lot)]
        self._by_lot[lot] = case, resized(miniature.windowed(), (SMALLEST_SIDE,) * 3)

    def volumes(self) -> dict[str, Array]:
        return dict(self._by_lot[lot] for lot in sorted(self._by_lot))


class Collector:
    """Takes one side's records. For the generated side, give it the `reference` side and any `training` set."""

    def __init__(
        self, spec: CtSpec, *, halves: bool, reference: Summary | None = None, training: TrainingSet | None = None
    ) -> None:
        # The hidden references decide which volumes are sampled, so a participant cannot arrange it.
        salt = fingerprint(sorted(reference.digests.values())) if reference else ""
        self._sample = _Sample(spec.ms_ssim.max_volumes, salt) if "ms_ssim" in spec.metrics else None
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
            if self._sample:
                self._sample.offer(case, miniature, record["digest"])
            if self._training and (copy := self._training.copy_in(miniature, record["digest"])):
                self._copies[case] = copy
        self._records[case] = {name: value for name, value in record.items() if name not in (*PLANES, "miniature")}

    def by_case(self, name: str) -> Record:
        return {case: record[name] for case, record in self._records.items() if name in record}

    def summary(self) -> Summary:
        """Of the records so far; more may follow."""
        sample = self._sample.volumes() if self._sample else {}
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
