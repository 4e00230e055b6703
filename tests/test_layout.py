"""What import-linter cannot see."""

import ast

from scanjudge.tasks.registry import BUILT_IN
from support import ROOT

PACKAGE = ROOT / "evaluation/scanjudge"


def test_only_the_registry_has_a_kinds_name_as_a_value():
    found = [
        (path.relative_to(PACKAGE).as_posix(), node.value)
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and node.value in BUILT_IN and node.value not in path.parts
    ]
    assert {path for path, _ in found if not path.startswith("bundles/")} == {"tasks/registry.py"}
