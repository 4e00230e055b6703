"""What `--metric` does to a task: which metrics its names stand for, and which settings go with the others."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from scanjudge.contract.definition import Definition
from scanjudge.contract.kind import Kind
from scanjudge.contract.metric import Metric
from scanjudge.contract.task import AnyTask
from scanjudge.core.errors import Finding, UsageError, excerpt
from scanjudge.core.schema import did_you_mean
from scanjudge.results.keys import Key, matching


def metric_names(given: str | Iterable[str] | None) -> list[str]:
    texts = [given] if isinstance(given, str) else given or ()
    names = [name.strip() for text in texts for name in text.split(",") if name.strip()]
    if given is not None and not names:
        raise UsageError("--metric needs the name of a metric, such as dice.")
    return names


def has_metrics(kind: Kind, names: Iterable[str]) -> bool:
    known = {spelling.casefold() for metric in kind.metrics for spelling in (metric.name, metric.key)}
    return all(name.casefold() in known or name.casefold() in kind.metric_sets for name in names)


def with_metrics(tasks: Sequence[tuple[Kind, Definition]], names: Sequence[str]) -> list[tuple[Kind, Definition]]:
    """Each task takes those of `names` that it has. Every name must find a task, and every task a name."""
    meanings = [_Meanings(kind, definition) for kind, definition in tasks]
    for name in names:
        if not any(of_task.of(name) for of_task in meanings):
            known = list(dict.fromkeys(choice for of_task in meanings for choice in of_task.choices()))
            raise UsageError(f"Unknown metric {name!r}{did_you_mean(name, known)}; choose from {excerpt(known, 60)}.")
    chosen = []
    for (kind, definition), of_task in zip(tasks, meanings, strict=True):
        folder = definition.folder
        metrics = list(dict.fromkeys(metric for name in names for metric in of_task.of(name)))
        if not metrics:
            raise UsageError(
                f"--metric names nothing for task {folder.id}, which has {excerpt(of_task.choices())}. "
                "Add one of those, or give --ground-truth the folder of one task."
            )
        folder = replace(folder, overrides=folder.overrides | {"metrics": metrics})
        chosen.append((kind, replace(definition, folder=folder, replaced_metrics=of_task.usual)))
    return chosen


class _Meanings:
    """A key means what it means in the whole task, whose Dice may be a challenge's variant of ours."""

    def __init__(self, kind: Kind, definition: Definition) -> None:
        self._sets = kind.metric_sets
        self._available = definition.available
        self._set_of = {metric.name: name for name, metrics in kind.metric_sets.items() for metric in metrics}
        spec = definition.spec(kind.spec)
        self._terms = {name.casefold(): rule.terms for name, rule in (spec.weighted_keys | spec.group_keys).items()}
        added = [] if "metrics" in spec.model_fields_set else definition.added_metrics
        self.usual = [*(spec.metrics or definition.kind_metrics), *added]
        in_use = [*self.usual, *(name for names in definition.region_metrics(None).values() for name in names)]
        self._in_use = [self._available[name] for name in in_use if name in self._available]

    def choices(self) -> list[str]:
        return list(dict.fromkeys(self._set_of.get(name, name) for name in self._available))

    def of(self, name: str) -> list[str]:
        """As `metrics` spells them."""
        name = name.casefold()
        if name in self._sets:
            return [name]
        found = self._behind(name) if name in self._terms else self._named(name)
        return [self._set_of.get(metric.name, metric.name) for metric in found]

    def _named(self, name: str) -> list[Metric]:
        available = self._available.values()
        found = (
            [metric for metric in self._in_use if metric.key.casefold() == name]
            or [metric for metric in available if metric.name.casefold() == name]
            or [metric for metric in available if metric.key.casefold() == name]
        )
        if len(rivals := sorted({metric.name for metric in found})) > 1:
            raise UsageError(f"--metric {name} could be {' or '.join(rivals)}; give that name.")
        return found[:1]

    def _behind(self, key: str, within: Sequence[str] = ()) -> list[Metric]:
        """The metrics of a key that may be made of others, or end in a part, as `Dice_liver` does."""
        if key in self._terms and key not in within:
            return [metric for term in self._terms[key] for metric in self._behind(term.casefold(), [*within, key])]
        if not key or self._named(key):
            return self._named(key)
        return self._behind(key.rpartition("_")[0], within)


def without_broken_rules(task: AnyTask, keys: Sequence[Key]) -> tuple[AnyTask, list[Finding]]:
    """A derived key or a ranking rule holds as a whole or not at all: a part of one would be another rule."""
    rule = task.spec.ranking
    stated = task.spec.weighted_keys | task.spec.group_keys
    kept = list(stated)
    for _ in stated:  # dropping one may break another
        names = {name.casefold() for name in (*kept, *(key.name for key in keys))}
        kept = [name for name in kept if names.issuperset(term.casefold() for term in stated[name].terms)]
    dropped = [name for name in stated if name not in kept]
    keys = [*keys, *(replace(keys[0], name=name) for name in kept)]
    if rule and not all(matching(pattern, keys) for pattern in (*rule.metrics, *rule.tie_break)):
        rule = None
        dropped.append("its ranking rule")
    weighted = {name: key for name, key in task.spec.weighted_keys.items() if name in kept}
    across = {name: key for name, key in task.spec.group_keys.items() if name in kept}
    spec = task.spec.model_copy(update={"weighted_keys": weighted, "group_keys": across, "ranking": rule})
    task = replace(task, spec=spec)
    cause = f"for lack of the metrics that --metric left out, task {task.rules.id} goes without {excerpt(dropped)}"
    return task, [Finding.general(cause)] if dropped else []
