"""What the command leaves out in order to start quickly must change nothing that it does."""

import importlib
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest

from scanjudge.contract.offers import Recognition
from scanjudge.core import console
from scanjudge.engine.registry import Registry, built_in_kinds

_LISTS_ITS_IMPORTS = """
import sys
from scanjudge.cli import main
try:
    main()
finally:
    print(*sys.modules)
"""


def test_one_pair_is_scored_without_the_slow_imports(tmp_path):
    mask = np.zeros((9, 9, 9), np.uint8)
    mask[2:6, 2:6, 2:6] = 1
    for name, array in (("a", mask), ("b", np.roll(mask, 1, 0))):
        nib.save(nib.Nifti1Image(array, np.eye(4)), tmp_path / f"{name}.nii.gz")
    files = ["--ground-truth", tmp_path / "a.nii.gz", "--input", tmp_path / "b.nii.gz", "--output", tmp_path / "out"]
    for _ in range(2):  # the first run may have to compile
        run = subprocess.run([sys.executable, "-c", _LISTS_ITS_IMPORTS, *files], capture_output=True, text=True)
    words = set(run.stdout.split())
    assert {"0.7500", "llvmlite"} <= words
    assert not words & {"numba", "scipy", "rich", "nibabel", "SimpleITK", "pydicom", "yaml", "scanjudge.features"}


@pytest.mark.parametrize("name", built_in_kinds())
def test_a_package_says_whole_sets_only_if_its_kind_cannot_score_a_pair(name):
    package, kind = importlib.import_module(f"scanjudge.kinds.{name}"), Registry(()).kind(name)
    if kind.sharing:
        assert hasattr(package, "WHOLE_SETS")
    elif hasattr(package, "WHOLE_SETS"):
        offered, default = kind.offer(Recognition), Recognition()
        assert (offered.fits, offered.is_case_file) == (default.fits, default.is_case_file)


@pytest.mark.parametrize("name", ["a", "a longer name", "[red]", "肝臓", "x" * 300, ""])
def test_a_table_is_printed_as_rich_prints_it(name, capsys):
    table = ("key", "score", "better"), [(name, "0.5000", "higher"), ("HD95", "12.0000", "lower")], [1]
    console.print_table(*table)
    printed = capsys.readouterr().out
    console._print_with_rich(*table)
    assert printed == capsys.readouterr().out
