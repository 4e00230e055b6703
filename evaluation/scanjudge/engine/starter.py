"""The commented task files that `init` writes, from a kind's own lines and its metrics' records."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from scanjudge.contract.metric import Metric
from scanjudge.contract.offers import Starter, quoted
from scanjudge.engine.load import LoadedTask
from scanjudge.ground_truth.task_files import SPEC_FILE
from scanjudge.io.text import decode


def task_file(task_id: str, kind: str, further_lines: Sequence[str] = ()) -> str:
    lines = [
        f"id: {quoted(task_id)}",
        f"kind: {kind}",
        *further_lines,
        "required: true  # false lets an entry leave this task out",
        "# modality: CT",
        "# anatomy: thorax",
    ]
    return "format: 1\ntask:\n" + "".join(f"  {line}\n" for line in lines) + "# plugins: [my_metrics.py]\n"


def spec_file(loaded: LoadedTask) -> str:
    of_kind = loaded.kind.offer(Starter).lines(loaded.task)
    available = list(loaded.definition.available.values())
    names = [] if of_kind.has_metrics else [metric.name for metric in loaded.task.metrics]
    lines = ["format: 1", *of_kind.spec]
    if loaded.kind.has_worst_values:
        lines.append("on_missing: reject  # or worst: a missing or unreadable case takes the worst values")
    if names:
        lines += textwrap.wrap(
            ", ".join(m.name for m in available), 110, initial_indent="# Any of: ", subsequent_indent="#   "
        )
        lines.append(f"metrics: [{', '.join(names)}]")
    lines += _settings_lines(available)
    if loaded.task.metrics:
        lines.append(f"# ranking: {{metrics: [{loaded.task.metrics[0].key}]}}  # `scanjudge rank` then needs no option")
    return "\n".join(lines) + "\n"


def extending(bundle: Path) -> str:
    """An eval_spec.yaml that takes a shipped bundle's settings, and shows them."""
    settings = decode((bundle / SPEC_FILE).read_bytes()).splitlines()
    shown = [f"# {line}".rstrip() for line in settings if not line.startswith(("format:", "extends:"))]
    heading = "# The bundle's settings follow. A key that you set here replaces the bundle's."
    return "\n".join(["format: 1", f"extends: {bundle.name}", heading, *shown]) + "\n"


def _settings_lines(metrics: Sequence[Metric]) -> list[str]:
    lines = []
    for settings in dict.fromkeys(metric.settings for metric in metrics if metric.settings):
        defaults = settings.model_construct().model_dump(mode="json")
        for name, field in settings.model_fields.items():
            lines.append(
                f"# {name}: {quoted(defaults.get(name))}" + (f"  # {field.description}" if field.description else "")
            )
    return list(dict.fromkeys(lines))
