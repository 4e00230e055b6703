import json
import subprocess
import sys

from support import ROOT


def test_a_seeded_slice_of_the_fuzz_run():
    done = subprocess.run([sys.executable, ROOT / "tests/fuzz.py", "1500"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-4000:]
    summary = json.loads(done.stdout)
    assert summary["scored"] > 50
    assert summary["refused"] > 500
