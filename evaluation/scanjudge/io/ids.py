"""The one way to compare case ids, whether they come from file names, tables or lists. Ids are text: 007 is not 7."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product, takewhile
from typing import NamedTuple

from scanjudge.io.names import (
    ARRAY_SUFFIXES,
    IMAGE_SUFFIXES,
    UNREAD_PICTURE_SUFFIXES,
    UNREAD_VOLUME_SUFFIXES,
    role_words,
    without_ending,
    words,
)

UNKNOWN = -1  # the place of an id that fits no case, or several
_SEPARATORS = "-_. "  # between the words of a name

_ENDINGS = (*IMAGE_SUFFIXES, *ARRAY_SUFFIXES, *UNREAD_VOLUME_SUFFIXES, *UNREAD_PICTURE_SUFFIXES, ".dicom", ".svs")
_ENDING = re.compile(rf"(?<=[^/])(?:\.ome)?(?:{'|'.join(map(re.escape, _ENDINGS))})+$", re.IGNORECASE)
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060\ufeff]")
_JOINED = re.compile(r"^(label|mask|seg|gt|pred|img|image)(?=\d)")
_CHANNEL = "0000"  # nnU-Net's first, which numbers no case
_WORD = re.compile(r"[^\W_]+?(?:(?<=\d)(?=[^\W\d_]{3})|(?![^\W_]))")  # `c1pred` is two words, and `c1a` is one
_NO_ENDS = ("", "")
_TOOL_ENDS = {("", "_seg"): ("", "_0000")}  # MONAI's and nnU-Net's count as one spelling


def tidy(text: str) -> str:
    """In one Unicode form, with plain single spaces and forward slashes."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    return " ".join(text.split()).replace("\\", "/")


def case_id(text: str) -> str:
    """`text` tidied and without file endings. Its folders and letter case stay, as they may tell cases apart."""
    text = tidy(text)
    return _ENDING.sub("", text).rstrip() if "." in text else text


def folded(text: str) -> str:
    return case_id(text).casefold()


def _in_words(text: str) -> str:
    """Folded, and with `label0001` as two words."""
    return _JOINED.sub(r"\1_", folded(text))


def _common_start(names: Collection[str]) -> str:
    pairs = zip(min(names, default=""), max(names, default=""), strict=False)
    return "".join(letter for letter, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _cores(names: Sequence[str]) -> Iterator[tuple[tuple[str, str], list[str]]]:
    """Each prefix and suffix of whole words that all `names` have, the shortest first, and the names without them."""
    yield _NO_ENDS, list(names)
    if len(names) < 2:
        return
    start = _common_start(names)
    end = _common_start([name[::-1] for name in names])[::-1]
    prefixes = ["", *(start[: n + 1] for n, letter in enumerate(start) if letter in _SEPARATORS)]
    suffixes = ["", *(end[n:] for n, letter in enumerate(end) if letter in _SEPARATORS)]
    shortest = min(map(len, names))
    for prefix, suffix in sorted(product(prefixes, suffixes), key=lambda ends: len("".join(ends))):
        if 0 < len(prefix + suffix) < shortest:
            yield (prefix, suffix), [name.removeprefix(prefix).removesuffix(suffix) for name in names]


def _may_replace(ends: tuple[str, str], case_ends: tuple[str, str]) -> bool:
    """Whether a name between `ends` can be the case that has it between `case_ends`.

    Words may be added or left out. One in the place of another makes another case (`p1_right` for `p1_left`, `train_1`
    for `test_1`), unless either only tells a prediction from its reference (`pred_1` for `gt_1`).
    """
    given, of_case = (words(text) - role_words(text) - {_CHANNEL} for text in (" ".join(ends), " ".join(case_ends)))
    return given <= of_case or of_case <= given


def _index(spellings: Iterable[tuple[int, str]]) -> dict[str, int]:
    """Spelling -> its place, or `UNKNOWN` if it has several."""
    places: dict[str, int] = {}
    for place, spelling in spellings:
        if places.setdefault(spelling, place) != place:
            places[spelling] = UNKNOWN
    return places


def tails(path: str) -> Iterator[str]:
    """`a/b/c`, `b/c` and `c`."""
    while path:
        yield path
        path = path.partition("/")[2]


class Ids:
    """Finds ids among `cases`. The closest spelling decides, and one that fits two cases fits none.

    An id is tried as it is, then as `case_id` gives it, then in any letter case, then with more or fewer folders.
    """

    def __init__(self, cases: Iterable[str]) -> None:
        self.cases = list(cases)
        self._exact = {case: place for place, case in enumerate(self.cases)}

    @cached_property
    def _by_id(self) -> dict[str, int]:
        return _index(enumerate(map(case_id, self.cases)))

    @cached_property
    def _paths(self) -> list[str]:
        """Folded, and without the folders that all cases lie in."""
        paths = [folded(case) for case in self.cases]
        start = _common_start(paths).rfind("/") + 1
        return [path[start:] for path in paths]

    @cached_property
    def _by_path(self) -> dict[str, int]:
        return _index(enumerate(self._paths))

    @cached_property
    def _by_tail(self) -> dict[str, int]:
        return _index((place, tail) for place, path in enumerate(self._paths) if "/" in path for tail in tails(path))

    def place(self, text: str) -> int:
        """The position in `cases` of the case that `text` names, or `UNKNOWN`."""
        if text in self._exact:
            return self._exact[text]
        spelling = case_id(text)
        if spelling in self._by_id:
            return self._by_id[spelling]
        path = spelling.casefold()
        for tail in tails(path):
            if tail in self._by_path:
                return self._by_path[tail]
        return self._by_tail.get(path, UNKNOWN)

    def find(self, text: str) -> str | None:
        place = self.place(text)
        return None if place == UNKNOWN else self.cases[place]

    def places(self, texts: Sequence[str]) -> list[int]:
        """`place` for all the ids of one side. Two of them may name one case, which the caller must refuse.

        If none names a case, the words that all of one side share, such as `_pred`, are left out.
        """
        exact = self._exact  # the usual case, spared a call for each of a million rows
        places = [exact[text] if text in exact else self.place(text) for text in texts]
        if any(place != UNKNOWN for place in places):
            return places
        names = [_in_words(text.replace("\\", "/").rpartition("/")[2]) for text in texts]
        for case_ends, cases in _cores([_in_words(path) for path in self._paths]):
            by_core = _index(enumerate(cases))
            for ends, cores in _cores(names):
                found = [by_core.get(core, UNKNOWN) for core in cores]
                if _may_replace(ends, case_ends) and any(place != UNKNOWN for place in found):
                    return found
        return places


class Spelling(NamedTuple):
    """How a name differs from its case's. Files that were written together are spelt alike."""

    added: tuple[str, str] = _NO_ENDS
    dropped: tuple[str, str] = _NO_ENDS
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
        return _index((places[case], without_ending(_in_words(name))) for name, case in self._case_of.items())

    def has_usual_ending(self, stem: str) -> bool:
        """Whether only an ending such as `_seg` or `_0000` sets this name apart from a case's."""
        return self._bare.get(without_ending(_in_words(stem)), UNKNOWN) != UNKNOWN

    @cached_property
    def _by_core(self) -> list[tuple[tuple[str, str], dict[str, int]]]:
        """The cases without more and more of what they all share."""
        cores = _cores([_in_words(case) for case in self._cases])
        return [*((ends, _index(enumerate(names))) for ends, names in cores), (_NO_ENDS, self._bare)]

    @cached_property
    def _longest(self) -> int:
        return max((len(_in_words(name)) for name in self._case_of), default=0)

    def _parts(self, name: str) -> list[tuple[int, int]]:
        """The start and end of each run of whole words that is short enough to be a case."""
        words = [word.span() for word in _WORD.finditer(name)]
        starts = sorted({0, *(start for start, _ in words)})
        ends = {len(name), *(end for _, end in words), *(n + 1 for n, letter in enumerate(name) if letter in ")]")}
        return [(start, end) for start in starts for end in range(start + 1, start + self._longest + 1) if end in ends]

    def within(self, stem: str) -> tuple[str, Spelling] | None:
        """The case whose name is the longest run of whole words in `stem`."""
        name = _in_words(stem)
        parts = self._parts(name)
        for dropped, cores in self._by_core:
            found = [
                (end - start, cores[core], (name[:start], name[end:]))
                for start, end in parts
                if (core := name[start:end]) in cores and _may_replace((name[:start], name[end:]), dropped)
            ]
            if found:
                length, place, added = max(found)
                if place == UNKNOWN or any(size == length and other != place for size, other, _ in found):
                    return None
                return self._cases[place], Spelling(_TOOL_ENDS.get(added, added), dropped)
        return None
