"""Progress and notices go to the `scanjudge` logger; the command line shows that on stderr."""

import logging
import shutil
import sys
import time
from collections.abc import Generator, Iterable, Sequence
from typing import TypeVar

from scanjudge.core.errors import Finding, tally

log = logging.getLogger("scanjudge")
log.addHandler(logging.NullHandler())  # or Python would print notices for a program that has not asked for them
Item = TypeVar("Item")
_SECONDS_BETWEEN_LINES = 15
_LISTED_PER_CAUSE = 3
_GAP = "   "
_WIDTH_IN_A_FILE = 200


def announce(notices: Sequence[Finding], hide_cases: bool) -> None:
    """Log each notice, or only a count where a cause repeats or case names are hidden."""
    for cause in dict.fromkeys(notice.cause for notice in notices):
        alike = [notice for notice in notices if notice.cause == cause]
        lines = tally(alike) if hide_cases or len(alike) > _LISTED_PER_CAUSE else map(str, alike)
        for line in lines:
            log.warning("Notice: %s", line)


def track(items: Iterable[Item], total: int, title: str) -> Generator[Item]:
    """Passes `items` through, with a bar on a terminal and occasional lines in a log."""
    if not total or not log.isEnabledFor(logging.INFO):
        yield from items
    elif total > 1 and sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:
            bar = progress.add_task(escape(title), total=total)
            for item in items:
                progress.advance(bar)
                yield item
    else:
        start = shown = time.monotonic()
        log.info("%s: 0/%d", title, total)
        for done, item in enumerate(items, 1):
            if done == total or time.monotonic() - shown > _SECONDS_BETWEEN_LINES:
                shown = time.monotonic()
                log.info("%s: %d/%d in %.1f s", title, done, total, shown - start)
            yield item


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[int] = ()) -> None:
    """A table that needs no folding is printed without rich, whose import takes longer than scoring a small case."""
    lines = [columns, *rows]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    full_width = sum(widths) + len(_GAP) * (len(widths) - 1)
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH_IN_A_FILE
    is_plain = all(cell.isascii() and cell.isprintable() for cells in lines for cell in cells)
    if full_width > room or not is_plain or not (sys.stdout.encoding or "").lower().startswith("utf"):
        _print_with_rich(columns, lines[1:], numeric)
        return
    formats = [f"{'>' if n in numeric else '<'}{width}" for n, width in enumerate(widths)]
    header, *body = (_GAP.join(map(format, cells, formats)) for cells in lines)
    print(header, "─" * full_width, *body, sep="\n")


def _print_with_rich(columns: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[int]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for n, column in enumerate(columns):
        table.add_column(Text(column), justify="right" if n in numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    Console(width=None if sys.stdout.isatty() else _WIDTH_IN_A_FILE).print(table)
