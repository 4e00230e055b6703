"""Tells whether a model is the one that made earlier predictions, by the content of its folder."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source

_NO_PART_OF_A_MODEL = {".git", "__pycache__", ".DS_Store", ".ipynb_checkpoints"}


class ModelFiles:
    """The files of a model's folder, hidden ones too, apart from the `excluded` folders inside it.

    A file that the model writes as it runs may be a log or its weights, and nothing says which. So it counts
    as the model last left it: the model may change it, but if anyone else does, this is another model.
    Every other file counts as it was at the start, which is when the model read it.
    """

    def __init__(self, folder: Path, excluded: Iterable[Path]) -> None:
        self._folder = folder.resolve()
        self._excluded = {path.resolve() for path in excluded}
        self._digests: dict[tuple[str, int, int, int], str] = {}
        self._at_start = self._digests_of(self._names())
        self._sizes_at_start = self._sizes(self._at_start)

    def written(self, known: Collection[str]) -> list[str]:
        """What the model has made or added to since the start, with the files that it is `known` to have written."""
        grown = [name for name, size in self._sizes(self._names()).items() if size > self._sizes_at_start.get(name, -1)]
        return sorted({*known, *(name for name in grown if not name.endswith(".py"))})

    def others_than(self, names: Collection[str]) -> list[str]:
        """The further files that the model may have written."""
        return [name for name in self._at_start if name not in names and not name.endswith(".py")]

    def only_read(self, written: Collection[str]) -> dict[str, str]:
        return {name: digest for name, digest in self._at_start.items() if name not in written}

    def key(self, written: Collection[str]) -> str:
        return fingerprint(sorted((self.only_read(written) | self._digests_of(written)).items()))

    def _sizes(self, names: Iterable[str]) -> dict[str, int]:
        sizes = {}
        for name in names:
            with suppress(OSError):  # a broken link, or a file that the model has just removed
                sizes[name] = (self._folder / name).stat().st_size
        return sizes

    def _names(self) -> list[str]:
        names: list[str] = []
        seen = self._excluded | {self._folder}
        for folder, folders, files in os.walk(self._folder, followlinks=True):
            here = Path(folder)
            wanted = []
            for name in sorted(set(folders) - _NO_PART_OF_A_MODEL):
                place = (here / name).resolve()
                if place not in seen and not os.path.exists(place / "pyvenv.cfg"):  # noqa: PTH110  (it never raises)
                    wanted.append(name)
                    seen.add(place)
            folders[:] = wanted
            names += [(here / name).relative_to(self._folder).as_posix() for name in set(files) - _NO_PART_OF_A_MODEL]
        return names

    def _digests_of(self, names: Iterable[str]) -> dict[str, str]:
        digests = {}
        for name in names:
            path = self._folder / name
            if os.access(path, os.R_OK) and path.is_file():
                status = path.stat()
                version = name, status.st_size, status.st_mtime_ns, status.st_ctime_ns
                if version not in self._digests:
                    self._digests[version] = Source.of(path).sha256()
                digests[name] = self._digests[version]
        return digests
