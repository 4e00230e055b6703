"""Results as tables on stdout."""

from typing import TYPE_CHECKING, Any

import scanjudge
from scanjudge.core.console import log, print_table
from scanjudge.core.digits import digits

if TYPE_CHECKING:
    from scanjudge.results.keys import Key


def print_scores(result: "scanjudge.Result") -> None:
    keys = [(task, key) for task in result.tasks.values() for key in task.keys]
    columns = ["task", "key", "score", "better"]
    rows = [
        [task.id, key.name, _score(key, task.scores[key.name]), "higher" if key.higher_is_better else "lower"]
        for task, key in keys
    ]
    deviations = {name: sd for task in result.tasks.values() for name, sd in task.seed_sd.items()}
    if deviations:
        columns.insert(3, "SD over seeds")
        for row, (_, key) in zip(rows, keys, strict=True):
            row.insert(3, digits(deviations[key.name]) if key.name in deviations else "")
    notes = [task.penalty_note(key) for task, key in keys]
    if any(notes) and not result.hides_cases:  # they tell in how many cases the references hold a region
        columns.append("note")
        rows = [[*row, note] for row, note in zip(rows, notes, strict=True)]
    print_table(columns, rows, numeric=[2, 3] if deviations else [2])


def _score(key: "Key", value: float) -> str:
    from scanjudge.results.keys import FAILED

    return f"{value:.0f}" if key.metric == FAILED else digits(value)


def print_ranking(ranking: dict[str, Any]) -> None:
    _print_standings(ranking, "entry")
    for group in ranking["groups"]:
        print()
        _print_standings(group, f"{group['column']} {group['name']}")
    for table in ranking["tables"]:
        print(f"\n{table['title']}")
        cells = [[_cell(value) for value in row] for row in table["rows"]]
        numeric = [n for n, value in enumerate(table["rows"][0] if cells else ()) if not isinstance(value, str)]
        print_table(table["columns"], cells, numeric=numeric)
    for notice in ranking["notices"]:
        log.warning("Notice: %s", notice)


def _print_standings(standings: dict[str, Any], heading: str) -> None:
    """A lone entry has no rank, and shows its keys instead."""
    entries = standings["entries"]
    if len(entries) == 1:
        rows = [
            (key, digits(metric["value"]), " to ".join(map(digits, metric["interval"] or ())) or "none")
            for key, metric in entries[0]["metrics"].items()
        ]
        print_table(
            ("key" if heading == "entry" else heading, entries[0]["name"], "95% interval"), rows, numeric=[1, 2]
        )
        return
    places = [
        (
            str(entry["rank"]),
            entry["name"],
            digits(entry["score"]),
            "{} to {}".format(*entry["rank_interval"]) if entry["rank_interval"] else "too few cases",
            "" if entry["chance_first"] is None else f"{entry['chance_first']:.0%}",
        )
        for entry in entries
    ]
    print_table(
        ("rank", heading, standings["score"], "95% rank interval", "chance first"), places, numeric=[0, 2, 3, 4]
    )


def _cell(value: str | float | None) -> str:
    if isinstance(value, float):
        return digits(value)
    return "" if value is None else str(value)
