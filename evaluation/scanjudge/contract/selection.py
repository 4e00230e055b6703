"""The metrics that one task uses, with their settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from scanjudge.contract.metric import Metric
from scanjudge.core.schema import Settings, changed_paths
from scanjudge.results.keys import Key

PER_REGION = "per_region"
ByClass = Mapping[type[Settings], Settings]


@dataclass(frozen=True)
class Selection:
    """`metrics` has every metric in use. `part_metrics` names each part's, if not all parts use all."""

    metrics: tuple[Metric, ...]
    part_metrics: Mapping[str, Sequence[str]]
    settings: ByClass
    part_settings: Mapping[str, ByClass]

    def applies(self, metric: Metric, part: str) -> bool:
        return not self.part_metrics or metric.name in self.part_metrics[part]

    def metrics_of(self, part: str) -> list[Metric]:
        return [metric for metric in self.metrics if self.applies(metric, part)]

    def settings_of(self, metric: Metric, part: str) -> Settings | None:
        return self.part_settings.get(part, self.settings)[metric.settings] if metric.settings else None

    def keys(self, parts: Sequence[str]) -> list[Key]:
        of_parts = [
            metric.score_key.of_part(part) for metric in self.metrics for part in parts if self.applies(metric, part)
        ]
        return [*(metric.score_key for metric in self.metrics), *of_parts]

    def stored(self) -> dict[str, Any]:
        """The settings in force, as details.json has them."""
        by_part = {part: _flat(by_class) for part, by_class in self.part_settings.items()}
        for part in by_part if self.part_metrics else ():
            by_part[part]["metrics"] = list(self.part_metrics[part])
        return _flat(self.settings) | ({PER_REGION: by_part} if by_part else {})

    def changed(self) -> list[str]:
        paths = [path for settings in self.settings.values() for path in changed_paths(settings)]
        return [*paths, PER_REGION] if self.part_settings else paths


def _flat(by_class: ByClass) -> dict[str, Any]:
    return {name: value for settings in by_class.values() for name, value in settings.model_dump(mode="json").items()}
