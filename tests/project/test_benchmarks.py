"""The benchmarks are too slow for CI, and some need peers, so nothing else would notice a name that has moved."""

import ast

import pytest

from support import ROOT


@pytest.mark.parametrize("path", sorted(ROOT.glob("benchmarks/*.py")), ids=lambda path: path.stem)
def test_what_a_benchmark_imports_from_scanjudge_exists(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("scanjudge"):
            exec(ast.unparse(node), {})
