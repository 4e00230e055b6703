"""Some tools put the patient into each structure's name, from where it would reach keys and messages."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping

_LONG_NUMBER = r"\d{6,}"  # an id or a date, also in a file whose header was anonymised; no dose has that many digits
_WORD = r"[^\W\d_]{3}"
_NEW_WORD = r"(?-i:(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]))"
_ACCENTED = [chr(code) for code in range(0xE0, 0x180)]  # of the Latin alphabets


def without_patient(names: Mapping[int, str], patient_id: str, patient_name: str) -> dict[int, str]:
    """Names that differ stay different: those that would not get four digits of a digest."""
    whole = [_words(patient_id)]
    for in_one_script in map(_words, patient_name.split("=")):
        whole += [in_one_script, in_one_script[:2], in_one_script[1::-1]]
    certain = _pattern([*map(_spelt, filter(_is_telling, whole)), _LONG_NUMBER])
    parts = _pattern(_spelt(_words(part)) for part in _parts(patient_name) if re.search(_WORD, part))

    def cleaned(name: str) -> str:
        name = " ".join(filter(None, certain.split(name)))
        rest = " ".join(filter(None, parts.split(name)))
        return rest if re.search(_WORD, rest) else name  # a phantom called Lung has a `Lung_L`

    clean = {name: cleaned(name) for name in names.values()}
    uses = Counter(clean.values())
    for name, rest in clean.items():
        if uses[rest] > 1 and rest != name:
            clean[name] = f"{rest} #{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:4]}".strip()
    return {number: clean[name] for number, name in names.items()}


def _is_telling(words: list[str]) -> bool:
    """Whether no structure could be called so."""
    text = "".join(words)
    if len(words) > 1 and _is_caseless(text):  # a whole Chinese name may have two characters
        return True
    return len(text) > 4 and (len(words) > 1 or not text.isalpha())


def _parts(patient_name: str) -> list[str]:
    """The longest first. Each half of a double name is one, but not of a code such as `Prostate-AEC-001`."""
    parts = [*re.split(r"[\^=]", patient_name), *re.split(r"[\^=, ]", patient_name)]
    halves = [half for part in parts if not re.search(r"\d", part) for half in part.split("-")]
    return sorted([*parts, *halves], key=len, reverse=True)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text)


def _spelt(words: list[str]) -> str:
    """With any separators, and wherever the word or number does not go on. `GTVMiller` is two words."""
    before, after = map(_going_on, (words[0][0], words[-1][-1]))
    spelling = r"[\W_]*".join(map(_with_any_accents, words))
    return rf"(?:(?<!{before})|{_NEW_WORD}){spelling}(?:(?!{after})|{_NEW_WORD})"


def _going_on(end: str) -> str:
    if _is_caseless(end):
        return r"[^\W\d_a-z]"
    return r"\d" if end.isdecimal() else r"[^\W\d_]"


def _is_caseless(text: str) -> bool:
    return text.isalpha() and text.upper() == text.lower()


def _with_any_accents(word: str) -> str:
    """Müller, Mueller and Muller are one name: hospital systems and people write it differently."""
    bare = "".join(map(_without_accent, word)).replace("ß", "ss")
    pattern = ""
    for letters in re.findall(r"(?i)[aou]e|ss|.", bare):
        first = letters[0]
        accented = "".join(other for other in _ACCENTED if _without_accent(other) == first.lower())
        forms = f"[{first}{accented}]"
        if letters.lower() == "ss":
            pattern += f"(?:{forms}{forms}|ß)"
        elif first.lower() in "aou":
            pattern += f"{forms}[eéë]?"
        else:
            pattern += forms
    return pattern


def _without_accent(letter: str) -> str:
    base = unicodedata.normalize("NFD", letter)[0]
    return base if base.isascii() else letter


def _pattern(spellings: Iterable[str]) -> re.Pattern[str]:
    return re.compile(rf"(?i)[\W_]*(?:{'|'.join(spellings) or '(?!)'})[\W_]*")
