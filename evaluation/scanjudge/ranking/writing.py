"""A ranking's files."""

from __future__ import annotations

from pathlib import Path

from scanjudge.io.atomic import write_json
from scanjudge.pages.render import render
from scanjudge.ranking.model import Ranking
from scanjudge.results.folder import write_csv, writing_to


def write_ranking(folder: Path, ranking: Ranking) -> None:
    with writing_to(folder):
        render(folder / "ranking.html", "ranking.html", ranking=ranking)
        write_csv(folder / "ranking.csv", ranking.rows())
        for table in ranking.tables:
            write_csv(folder / f"{table.name}.csv", [table.columns, *table.rows])
        write_json(folder / "ranking.json", ranking.as_json())
