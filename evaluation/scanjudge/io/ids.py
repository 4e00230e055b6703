"""The one way to compare case ids, whether they come from file names, tables or lists. Ids are text: 007 is not 7."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import takewhile

from scanjudge.io.names import (
    ARRAY_SUFFIXES,
    IMAGE_SUFFIXES,
    UNREAD_PICTURE_SUFFIXES,
    UNREAD_VOLUME_SUFFIXES,
    role_words,
    words,
)

UNKNOWN = -1  # the place of an id that fits no case, or several
SEPARATORS = "-_. "  # between the words of a name

_ENDINGS = (*IMAGE_SUFFIXES, *ARRAY_SUFFIXES, *UNREAD_VOLUME_SUFFIXES, *UNREAD_PICTURE_SUFFIXES, ".dicom", ".svs")
_ENDING = re.compile(rf"(?<=[^/])(?:\.ome)?(?:{'|'.join(map(re.escape, _ENDINGS))})+$", re.IGNORECASE)
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060\ufeff]")
_JOINED = re.compile(r"^(label|mask|seg|gt|pred|img|image)(?=\d)")
_CHANNEL = "0000"  # nnU-Net's first, which numbers no case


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


def in_words(text: str) -> str:
    """Folded, and with `label0001` as two words."""
    return _JOINED.sub(r"\1_", folded(text))


def _common_start(names: Collection[str]) -> str:
    pairs = zip(min(names, default=""), max(names, default=""), strict=False)
    return "".join(letter for letter, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def shared_ends(names: Collection[str]) -> list[tuple[str, str]]:
    """Each prefix and suffix of whole words that all `names` have, the shortest first. A lone name has none."""
    if len(names) < 2:
        return [("", "")]
    start = _common_start(names)
    end = _common_start([name[::-1] for name in names])[::-1]
    prefixes = ["", *(start[: n + 1] for n, letter in enumerate(start) if letter in SEPARATORS)]
    suffixes = ["", *(end[n:] for n, letter in enumerate(end) if letter in SEPARATORS)]
    shortest = min(map(len, names))
    ends = [(prefix, suffix) for prefix in prefixes for suffix in suffixes if len(prefix + suffix) < shortest]
    return sorted(ends, key=lambda pair: len(pair[0] + pair[1]))


def between(name: str, ends: tuple[str, str]) -> str:
    return name.removeprefix(ends[0]).removesuffix(ends[1])


def may_replace(ends: tuple[str, str], case_ends: tuple[str, str]) -> bool:
    """Whether a name between `ends` can be the case that has it between `case_ends`.

    Words may be added or left out. One in the place of another makes another case (`p1_right` for `p1_left`, `train_1`
    for `test_1`), unless either only tells a prediction from its reference (`pred_1` for `gt_1`).
    """
    given, of_case = (words(text) - role_words(text) - {_CHANNEL} for text in (" ".join(ends), " ".join(case_ends)))
    return given <= of_case or of_case <= given


def index(spellings: Iterable[tuple[int, str]]) -> dict[str, int]:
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

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {case: place for place, case in enumerate(self.cases)}

    @cached_property
    def _ids(self) -> list[str]:
        return [case_id(case) for case in self.cases]

    @cached_property
    def _by_id(self) -> dict[str, int]:
        return index(enumerate(self._ids))

    @cached_property
    def _paths(self) -> list[str]:
        """Folded, and without the folders that all cases lie in."""
        paths = [case.casefold() for case in self._ids]
        start = _common_start(paths).rfind("/") + 1
        return [path[start:] for path in paths]

    @cached_property
    def _by_path(self) -> dict[str, int]:
        return index(enumerate(self._paths))

    @cached_property
    def _by_tail(self) -> dict[str, int]:
        return index((place, tail) for place, path in enumerate(self._paths) if "/" in path for tail in tails(path))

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
        places = [self.place(text) for text in texts]
        if any(place != UNKNOWN for place in places):
            return places
        names = [in_words(text.replace("\\", "/").rpartition("/")[2]) for text in texts]
        paths = [in_words(path) for path in self._paths]
        for case_ends in shared_ends(paths):
            cores = index(enumerate(between(path, case_ends) for path in paths))
            for ends in filter(partial(may_replace, case_ends=case_ends), shared_ends(names)):
                found = [cores.get(between(name, ends), UNKNOWN) for name in names]
                if any(place != UNKNOWN for place in found):
                    return found
        return places
