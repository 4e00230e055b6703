"""Text, JSON and YAML, however an editor on any system saved them."""

import json
import re
from functools import cache
from typing import Any, NamedTuple

from scanjudge.core.errors import BadFileError, Finding

_AS_UTF8 = "Save it as UTF-8 text."
_GUESSED = {"sloppy-windows-1252": "Windows-1252", "macroman": "Mac Roman"}  # any bytes are valid in these


class Text(NamedTuple):
    content: str
    encoding: str  # as ftfy names it

    def doubt(self, *parts: str) -> list[Finding]:
        """A notice if the encoding is a guess on which one of `parts`, taken from this text, depends."""
        words = (word for part in parts if not part.isascii() for word in part.split() if not word.isascii())
        if self.encoding not in _GUESSED or (word := next(words, None)) is None:
            return []
        cause = f"text is not UTF-8, so {_GUESSED[self.encoding]} was assumed"
        return [Finding("", cause, f"it gives {word[:40]!r}", "If that is garbled, save the file as UTF-8.")]


def read_text(data: bytes) -> Text:
    """UTF-8, UTF-16 with its byte-order mark, or else Windows-1252. Line ends become LF."""
    from ftfy import guess_bytes

    try:
        content, encoding = guess_bytes(data)
    except UnicodeDecodeError:
        raise BadFileError("file is not text", "it starts as UTF-16 and then breaks off", _AS_UTF8) from None
    if "\0" in content:
        raise BadFileError("file is not text", "it is binary, UTF-32, or UTF-16 without a byte-order mark", _AS_UTF8)
    return Text(re.sub(r"\r\r\n|\r\n?", "\n", content.lstrip("\ufeff").removesuffix("\x1a")), encoding)


def decode(data: bytes) -> str:
    return read_text(data).content


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise BadFileError("a key is given twice", key, "Keep one.")
        mapping[key] = value
    return mapping


def parse_json(data: bytes) -> Any:
    try:
        return json.loads(decode(data), object_pairs_hook=_unique)
    except json.JSONDecodeError as error:
        raise BadFileError("file is not valid JSON", f"line {error.lineno}: {error.msg}") from None
    except (RecursionError, ValueError):
        raise BadFileError("file is not valid JSON", "it is nested too deeply or holds an enormous number") from None


class _ScalarsAsText:
    """For the schema to convert: YAML's own guesses turn `NO` into false and `010` into 8."""

    def construct_scalar(self, node: Any) -> Any:
        is_null = not node.style and node.value.lower() in ("", "~", "null")
        return None if is_null else node.value.strip()

    def construct_mapping(self: Any, node: Any, deep: bool = False) -> Any:
        return _unique([(str(key), value) for key, value in self.construct_pairs(node, deep)])


@cache
def _settings_loader() -> type:
    import yaml

    return type("SettingsLoader", (_ScalarsAsText, getattr(yaml, "CBaseLoader", yaml.BaseLoader)), {})


def parse_yaml(data: bytes) -> Any:
    import yaml  # a run without task files does without

    try:
        return yaml.load(decode(data).replace("\xa0", " ").expandtabs(2), _settings_loader())
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        detail = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else "it holds control characters"
        raise BadFileError("file is not valid YAML", detail) from None
    except RecursionError:
        raise BadFileError("file is not valid YAML", "it is nested too deeply") from None
