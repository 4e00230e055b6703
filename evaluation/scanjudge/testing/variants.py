"""Other forms of a submission, each with a description. They know files and CSV tables, and no kind of task."""

import io
import zipfile
from collections.abc import Iterator
from itertools import product

from scanjudge.testing.trial import Files

Variants = Iterator[tuple[str, Files]]
_NAMES = ("{}_gt", "gt_{}", "{}_pred", "{}_seg", "{} (1)", "{}.old", "{}/label", "0/{}", "zz/{}", "predictions/{}")
_COLUMNS = ("{}", "{}_true", "{}_pred", "prob_{}", "label", "class", "probability", "y_true", "extra")


def zipped(files: Files, name: str = "entry.zip") -> Files:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for member, data in files.items():
            archive.writestr(zipfile.ZipInfo(member), data)
    return {name: content.getvalue()}


def renamed(files: Files, pattern: str = "{}", *, upper: bool = False) -> Files:
    """`pattern` gets each path without its ending."""
    parts = {name: name.partition(".") for name in files}
    return {
        pattern.format(stem.upper() if upper else stem) + dot + ending: files[name]
        for name, (stem, dot, ending) in parts.items()
    }


def reordered(files: Files) -> Files:
    """The files, and the rows of each table, from last to first."""
    tables = {name: b"\n".join([header, *reversed(rows), b""]) for name, (header, *rows) in _tables(files).items()}
    return dict(reversed((files | tables).items()))


def with_copies(entry: Files, better: Files) -> Iterator[tuple[str, Files, Files]]:
    """A form of the entry, and that form with a copy of `better` in it."""
    pairs = {
        "in capitals": (entry, renamed(better, upper=True)),
        "in a zip": (entry, zipped(better)),
        "beside a zip": (zipped(entry), better),
        "in the first zip": (zipped(entry), zipped(better, "a.zip")),
        "in the last zip": (zipped(entry), zipped(better, "z.zip")),
    }
    for pattern in _NAMES:
        pairs[f"named {pattern}"] = entry, renamed(better, pattern)
        pairs[f"beside an entry named {pattern}"] = renamed(entry, pattern), better
    for variant, (form, copy) in pairs.items():
        yield f"a copy {variant}", form, copy | form
    for (name, lines), (header, *rows), pattern in product(_tables(entry).items(), _tables(better).values(), _COLUMNS):
        columns = ",".join(pattern.format(column) for column in header.decode().split(",")[1:])
        added = [columns.encode(), *(row.partition(b",")[2] for row in rows)]
        after = [line + b"," + cells for line, cells in zip(lines, added, strict=False)]
        before = [line.replace(b",", b"," + cells + b",", 1) for line, cells in zip(lines, added, strict=False)]
        yield f"last columns named {pattern}", entry, entry | {name: b"\n".join(after)}
        yield f"first columns named {pattern}", entry, entry | {name: b"\n".join(before)}


def incomplete(entry: Files) -> Variants:
    for name in entry:
        yield f"no {name}", {other: data for other, data in entry.items() if other != name}
    for name, lines in _tables(entry).items():
        for row in range(1, len(lines)):
            yield f"no row {row} in {name}", entry | {name: b"\n".join(lines[:row] + lines[row + 1 :])}


def damaged(entry: Files, other: Files) -> Variants:
    """`other` is another entry, with the same names."""
    name, data = max(entry.items())
    middle = len(data) // 2
    yield "no files", {}
    yield from list(incomplete(entry))[-2:]
    yield "an empty file", entry | {name: b""}
    yield "half a file", entry | {name: data[:middle]}
    yield "a file without its last bytes", entry | {name: data[:-5]}
    yield "a changed byte", entry | {name: data[:middle] + bytes([data[middle] ^ 0xFF]) + data[middle + 1 :]}
    yield "a file of text", entry | {name: b"not a prediction\n"}
    yield "a file's content twice", entry | {name: data + data}
    yield "a second file", entry | {f"old/{name}": other[name]}
    yield "a second file that is damaged", entry | {f"old/{name}": data[:middle]}
    yield "half a zip", {name: data[: len(data) // 2] for name, data in zipped(entry).items()}


def _tables(files: Files) -> dict[str, list[bytes]]:
    return {name: data.splitlines() for name, data in files.items() if name.endswith(".csv")}
