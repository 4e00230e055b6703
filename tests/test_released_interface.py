"""A program written against release 663d5ec keeps working. Never edit tests/data/interface-1.json."""

import importlib

import pytest

import interface
from support import DATA, read_json

RELEASED = read_json(DATA / "interface-1.json")


def assert_accepts_released_calls(released, now):
    by_name = {parameter["name"]: (position, parameter) for position, parameter in enumerate(now)}
    for position, old in enumerate(released):
        assert old["name"] in by_name
        place, new = by_name[old["name"]]
        if old["kind"] == "KEYWORD_ONLY":
            assert new["kind"] in ("KEYWORD_ONLY", "POSITIONAL_OR_KEYWORD")
        elif old["kind"] == "POSITIONAL_OR_KEYWORD":
            assert (place, new["kind"]) == (position, old["kind"])
        if old["default"] is not None:
            assert new["default"] == old["default"]
    added = [p for p in now if p["name"] not in {old["name"] for old in released} and "VAR" not in p["kind"]]
    assert all(parameter["default"] is not None for parameter in added)


def test_every_released_name_is_still_listed():
    assert set(RELEASED["names"]) <= set(interface.public_names())


@pytest.mark.parametrize("path", RELEASED["names"])
def test_signatures_and_attributes(path):
    released, now = RELEASED["names"][path], interface.describe(interface.find(path))
    if released.get("parameters"):
        assert_accepts_released_calls(released["parameters"], now["parameters"])
    for part in ("attributes", "bases"):
        assert set(released.get(part, ())) <= set(now.get(part, ()))
    for name, parameters in released.get("methods", {}).items():
        assert_accepts_released_calls(parameters, now["methods"][name])


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_commands_and_flags(command):
    released, now = RELEASED["commands"][command], interface.commands()[command]
    for flag, old in released.items():
        assert now[flag]["variable"] == old["variable"]
        if not old["required"]:
            assert now[flag] == old
    assert not [flag for flag, new in now.items() if new["required"] and flag not in released]


@pytest.mark.parametrize("module", RELEASED["modules"])
def test_released_module_paths_still_import(module):
    assert importlib.import_module(module).__doc__ is not None
