"""Text, JSON and YAML, however an editor on any system saved them."""

from __future__ import annotations

import codecs
import json
from typing import Any

import yaml

from scanjudge.core.errors import BadFileError

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(data: bytes) -> str:
    """Unicode in any of its encodings, or else Windows-1252, with line ends turned into LF."""
    encodings = [name for mark, name in _MARKS if data.startswith(mark)][:1]
    if not encodings and b"\0" in data[:2]:
        encodings = ["utf-16-le" if data[0] else "utf-16-be"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            text = text.lstrip("\ufeff").removesuffix("\x1a")
            return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    raise BadFileError("file is not text", fix="Save it as UTF-8 text.")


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


def parse_yaml(data: bytes) -> Any:
    """Scalars stay text, for the schema to convert: YAML's own guesses turn `NO` into false and `010` into 8."""
    try:
        root = yaml.compose(decode(data).replace("\xa0", " ").expandtabs(2), Loader=_LOADER)
        return None if root is None else _plain(root)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        detail = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else "it holds control characters"
        raise BadFileError("file is not valid YAML", detail) from None
    except RecursionError:
        raise BadFileError("file is not valid YAML", "it is nested too deeply") from None


def _plain(node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return _unique([(str(_plain(key)), _plain(value)) for key, value in node.value])
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item) for item in node.value]
    unquoted = not getattr(node, "style", None)
    return None if unquoted and node.value.lower() in ("", "~", "null") else node.value.strip()
