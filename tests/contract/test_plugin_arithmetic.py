"""A plug-in's arithmetic gives the same, whichever type the files are stored in."""

import numpy as np
import pytest

import scanjudge
from doc_plugins import add_plugin
from support import save, write_task

METRIC = """
from scanjudge.plugins import Input, Kind, LabelMap, Volume, metric

@metric({kind!r}, key="Signed", higher_is_better=False)
def signed(case):
    return ({difference}).mean()
"""
KIND = """
KIND = Kind(name="mine", inputs=dict.fromkeys(["reference", "prediction"], Input({reader}())), metrics=[signed])
"""
OF_ROLES = METRIC.format(kind="mine", difference='case["prediction"] - case["reference"]')
OF_ATTRIBUTES = "case.prediction - case.reference"


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize(
    ("kind", "source"),
    [
        pytest.param("mine", OF_ROLES + KIND.format(reader="Volume"), id="Volume"),
        pytest.param("mine", OF_ROLES + KIND.format(reader="LabelMap"), id="LabelMap"),
        pytest.param("synthesis", METRIC.format(kind="synthesis", difference=OF_ATTRIBUTES), id="synthesis"),
        pytest.param("detection", METRIC.format(kind="detection", difference=OF_ATTRIBUTES), id="detection"),
    ],
)
def test_a_difference_does_not_wrap_around(kind, source, dtype, tmp_path):
    truth = add_plugin(write_task(tmp_path / "truth", kind, metrics=["signed"]), "mine.py", source)
    reference = np.zeros((4, 4, 4), dtype)
    reference[:1] = 1
    save(truth / "c.nii.gz", reference)
    save(tmp_path / "entry/c.nii.gz", np.zeros_like(reference))
    assert scanjudge.evaluate(tmp_path / "entry", truth, workers=1).scores == {"Signed": -1 / 4}
