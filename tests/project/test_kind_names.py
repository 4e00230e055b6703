"""What import-linter cannot see."""

import ast

import pytest

from scanjudge.engine.registry import built_in_kinds
from support import ROOT

PACKAGE = ROOT / "evaluation/scanjudge"


def test_only_these_modules_have_a_kinds_name_as_a_value():
    kinds = set(built_in_kinds())
    found = {
        (path.relative_to(PACKAGE).as_posix(), node.value)
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and node.value in kinds
    }
    allowed = ("kinds/", "bundles/", "results/formats", "comparison.py", "tensors/segmentation.py")
    shared = {(path, name) for path, name in found if not path.startswith(allowed)}
    assert shared == {("io/point_files.py", "points")}  # a key of Grand Challenge's JSON


@pytest.mark.parametrize("kind", built_in_kinds())
def test_every_kind_has_the_same_files(kind):
    files = {path.stem for path in (PACKAGE / "kinds" / kind).glob("*.py")}
    assert files >= {"kind", "spec", "metrics", "report", "sample"}
