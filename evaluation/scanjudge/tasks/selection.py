"""The metrics that one task uses, with their settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from scanjudge.core.schema import Settings, changed_paths
from scanjudge.results.keys import Key
from scanjudge.tasks.metric import Metric

PER_REGION = "per_region"
ByClass = Mapping[type[Settings], Settings]


@dataclass(frozen=True)
class Selection:
    metrics: tuple[Metric, ...]
    computing_order: Sequence[str]
    settings: ByClass
    part_settings: Mapping[str, ByClass]

    def settings_of(self, metric: Metric, part: str) -> Settings | None:
        return self.part_settings.get(part, self.settings)[metric.settings] if metric.settings else None

    def keys(self, parts: Sequence[str]) -> list[Key]:
        overall = [metric.score_key for metric in self.metrics]
        return overall + [key.of_part(part) for key in overall for part in parts]

    def stored(self) -> dict[str, Any]:
        """The settings in force, as details.json has them."""
        by_part = {part: _flat(own) for part, own in self.part_settings.items()}
        return _flat(self.settings) | ({PER_REGION: by_part} if by_part else {})

    def changed(self) -> list[str]:
        paths = [path for settings in self.settings.values() for path in changed_paths(settings)]
        return [*paths, PER_REGION] if self.part_settings else paths


def _flat(by_class: ByClass) -> dict[str, Any]:
    return {name: value for own in by_class.values() for name, value in own.model_dump(mode="json").items()}
