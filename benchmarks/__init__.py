"""Speed and memory, as ratios to a peer in the same run. Start one with `python -m benchmarks.NAME`."""

import os
import sys
from pathlib import Path

sys.path += [str(Path(__file__).parent.parent / name) for name in ("tests", "scripts")]  # builders of data and weights

# One thread everywhere, set before any library reads it, so that CPU seconds compare like with like.
for _name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"):
    os.environ[_name] = "1"
os.environ["ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"] = "1"
