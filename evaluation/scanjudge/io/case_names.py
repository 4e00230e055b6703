"""Which case a file is named after, and what else its name says."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from scanjudge.io.ids import UNKNOWN, Ids, between, in_words, index, may_replace, shared_ends
from scanjudge.io.names import without_ending

_WORD = re.compile(r"[^\W_]+?(?:(?<=\d)(?=[^\W\d_]{3})|(?![^\W_]))")  # `c1pred` is two words, and `c1a` is one
NO_ENDS = ("", "")
_TOOL_ENDS = {("", "_seg"): ("", "_0000")}  # MONAI's and nnU-Net's count as one spelling


class Spelling(NamedTuple):
    """How a name differs from its case's. Files that were written together are spelt alike."""

    added: tuple[str, str] = NO_ENDS
    dropped: tuple[str, str] = NO_ENDS
    is_alias: bool = False

    @property
    def adds_a_word(self) -> bool:
        """After the case's name, as `c1_followup` does. `c1 (1)` and `c1 copy` are how a second file is saved."""
        before, after = self.added
        return not before and "copy" not in after and re.fullmatch(r"[-_][^\W_]+", after) is not None


class CaseNames:
    """A spelling that fits several cases fits none. `aliases` are other names of cases."""

    def __init__(self, task: str, cases: Iterable[str], aliases: Mapping[str, str]) -> None:
        self._cases = list(cases)
        names = {**aliases, **{case: case for case in self._cases}}
        self._case_of = {f"{task}_{name}": case for name, case in names.items()} | names
        self._aliases = set(aliases) - set(self._cases)
        self._ids = Ids(self._case_of)

    def named(self, stem: str) -> tuple[str, Spelling] | None:
        """The case of this very name."""
        name = self._ids.find(stem)
        return None if name is None else (self._case_of[name], Spelling(is_alias=name in self._aliases))

    @cached_property
    def _bare(self) -> dict[str, int]:
        places = {case: place for place, case in enumerate(self._cases)}
        return index((places[case], without_ending(in_words(name))) for name, case in self._case_of.items())

    def has_usual_ending(self, stem: str) -> bool:
        """Whether only an ending such as `_seg` or `_0000` sets this name apart from a case's."""
        return self._bare.get(without_ending(in_words(stem)), UNKNOWN) != UNKNOWN

    @cached_property
    def _cores(self) -> list[tuple[tuple[str, str], dict[str, int]]]:
        """The cases without more and more of what they all share."""
        names = [in_words(case) for case in self._cases]
        cores = [(ends, index(enumerate(between(name, ends) for name in names))) for ends in shared_ends(names)]
        return [*cores, (NO_ENDS, self._bare)]

    @cached_property
    def _longest(self) -> int:
        return max((len(in_words(name)) for name in self._case_of), default=0)

    def _parts(self, name: str) -> Iterator[tuple[int, int]]:
        """The start and end of each run of whole words that is short enough to be a case."""
        words = [word.span() for word in _WORD.finditer(name)]
        starts = sorted({0, *(start for start, _ in words)})
        ends = {len(name), *(end for _, end in words), *(n + 1 for n, letter in enumerate(name) if letter in ")]")}
        for start in starts:
            yield from ((start, end) for end in range(start + 1, start + self._longest + 1) if end in ends)

    def within(self, stem: str) -> tuple[str, Spelling] | None:
        """The case whose name is the longest run of whole words in `stem`."""
        name = in_words(stem)
        parts = list(self._parts(name))
        for dropped, cores in self._cores:
            found = [
                (end - start, cores[core], (name[:start], name[end:]))
                for start, end in parts
                if (core := name[start:end]) in cores and may_replace((name[:start], name[end:]), dropped)
            ]
            if found:
                length, place, added = max(found)
                if place == UNKNOWN or any(size == length and other != place for size, other, _ in found):
                    return None
                return self._cases[place], Spelling(_TOOL_ENDS.get(added, added), dropped)
        return None
