"""A benchmark's metadata, as far as it depends on the kind. It comes at once: no kernel or plug-in is loaded."""

from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

from scanjudge.ground_truth.folder import TaskFolder

DEFAULT_KIND = "segmentation"  # of a benchmark that names none, as MedOtter's do not; it has no data that could tell


@dataclass(frozen=True)
class Description:
    mode: str
    metrics: list[str]
    regions: dict[str, list[int]] = field(default_factory=dict)
    label_space: dict[int, str] = field(default_factory=dict)


def describe(folder: TaskFolder) -> Description:
    """By `describe` of kinds/<kind>/description.py if there is one. The kind's record would import all its maths."""
    kind = folder.info.kind or DEFAULT_KIND
    if any(path.parent.name == kind for path in Path(__file__).parent.glob("*/description.py")):
        description: Description = import_module(f"{__package__}.{kind}.description").describe(folder)
        return description
    metrics = folder.raw_spec.get("metrics") or []
    return Description(kind, [metrics] if isinstance(metrics, str) else list(metrics))
