"""What import-linter cannot see."""

import ast

import grimp

from scanjudge.tasks.registry import BUILT_IN
from support import ROOT

PACKAGE = ROOT / "evaluation/scanjudge"


def test_only_the_registry_has_a_kinds_name_as_a_value():
    found = [
        (path.relative_to(PACKAGE).as_posix(), node.value)
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and node.value in BUILT_IN and set(BUILT_IN).isdisjoint(path.parts)
    ]
    assert {path for path, _ in found if not path.startswith("bundles/")} == {"tasks/registry.py"}


def test_no_shared_module_imports_a_kind():
    graph = grimp.build_graph("scanjudge", cache_dir=None)
    outside = {
        importer
        for kind in BUILT_IN
        for module in graph.find_descendants(f"scanjudge.tasks.{kind}")
        for importer in graph.find_modules_that_directly_import(module)
        if not importer.startswith((f"scanjudge.tasks.{kind}", "scanjudge.bundles."))
    }
    assert outside == {"scanjudge.plugins"}  # it offers segmentation_metric to authors
