"""Phantoms for the tests of generators."""

import sys

from support import ROOT

sys.path.append(str(ROOT / "scripts"))
from phantoms import DISGUISES, random_chest

__all__ = ["DISGUISES", "random_chest"]
