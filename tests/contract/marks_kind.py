"""A sound plug-in kind, with its sample. A case is a row of marks, one byte each."""

import numpy as np

from scanjudge.plugins import file_kind, metric


def read_marks(data):
    return np.frombuffer(data, np.uint8).tobytes()


@metric("marks", key="Found", higher_is_better=True, best=1.0, worst=0.0)
def found(pair):
    reference, prediction = set(pair.reference), set(pair.prediction)
    return len(reference & prediction) / len(reference | prediction)


MARKS = file_kind("marks", suffix=".marks", read=read_marks, metrics=[found])


def sample(truth, entry, rng, skill, settings):
    for case in range(8):
        marks = rng.integers(1, 256, 20, np.uint8)
        (truth / f"case_{case}.marks").write_bytes(marks.tobytes())
        (entry / f"case_{case}.marks").write_bytes((marks * (rng.random(20) < skill)).tobytes())
