"""A column of groups.csv names the patient, and patients are then drawn whole."""

import numpy as np
import pytest

import scanjudge
from support import save, write_task

PATIENTS, SCANS = 8, 6


def write_groups(truth, header="case,patient", patients=PATIENTS):
    rows = [f"c{n:02},p{n // SCANS % patients}" for n in range(PATIENTS * SCANS)]
    (truth / "groups.csv").write_text("\n".join([header, *rows]))


@pytest.fixture
def truth(tmp_path):
    """Each patient's scans have the same error. The second entry is better on five of the eight patients."""
    rng = np.random.default_rng(0)
    image = np.linspace(0, 1000, 64, dtype=np.float32).reshape(4, 4, 4)
    errors = rng.uniform(20, 60, PATIENTS).round()
    gains = np.array([5, 6, 7, 8, 9, -2, -3, -4])
    truth = write_task(tmp_path / "truth", "synthesis", {"id": "t"}, metrics=["mae"])
    for n in range(PATIENTS * SCANS):
        save(truth / f"c{n:02}.nii.gz", image)
        save(tmp_path / f"first/c{n:02}.nii.gz", image + np.float32(errors[n // SCANS]))
        save(tmp_path / f"second/c{n:02}.nii.gz", image + np.float32((errors - gains)[n // SCANS]))
    return truth


def ranked(truth, **options):
    outputs = [truth.parent / "results" / name for name in ("first", "second")]
    for output in outputs:
        scanjudge.evaluate(truth.parent / output.name, truth, output=output, workers=1, **options)
    return scanjudge.rank(outputs, "MAE")


def width(ranking):
    low, high = ranking["entries"][0]["metrics"]["MAE"]["interval"]
    return high - low


@pytest.mark.parametrize(
    ("header", "settings"), [("case,patient", {}), ("case,Patient ID", {}), ("case,mouse", {"patient_column": "mouse"})]
)
def test_six_alike_scans_count_as_one(truth, header, settings):
    by_scan = ranked(truth)
    write_groups(truth, header)
    by_patient = ranked(truth, settings=settings)
    assert by_patient["entries"][0]["score"] == by_scan["entries"][0]["score"]
    assert width(by_patient) > np.sqrt(SCANS) * width(by_scan)
    assert by_scan["significance"]["MAE"]["p"][0][1] < 0.001
    assert by_patient["significance"]["MAE"]["p"][0][1] > 0.05
    assert by_patient["groups"] == []


def test_two_patients_give_no_interval_and_no_certain_rank(truth, tmp_path):
    write_groups(truth, patients=2)
    ranking = ranked(truth, report=True)
    entry = ranking["entries"][0]
    assert (entry["metrics"]["MAE"]["interval"], entry["rank_interval"], entry["chance_first"]) == (None, None, None)
    assert "fewer than 3 cases or patients" in entry["metrics"]["MAE"]["why_no_interval"]
    assert "fewer than 3 cases or patients" in (tmp_path / "results/first/report.html").read_text()


def test_a_centre_with_one_case_claims_no_certainty(truth):
    rows = [f"c{n:02},{'large' if n else 'small'}" for n in range(PATIENTS * SCANS)]
    (truth / "groups.csv").write_text("\n".join(["case,centre", *rows]))
    large, small = ranked(truth)["groups"]
    assert large["entries"][0]["rank_interval"] is not None
    assert [entry["rank_interval"] for entry in small["entries"]] == [None, None]


def test_a_column_that_is_absent_or_ambiguous_is_refused(truth):
    write_groups(truth)
    with pytest.raises(scanjudge.ChallengeError, match=r"patient_column names 'patients'.*did you mean 'patient'"):
        ranked(truth, settings={"patient_column": "patients"})
    rows = [f"c{n:02},p{n // SCANS},s{n // 2}" for n in range(PATIENTS * SCANS)]
    (truth / "groups.csv").write_text("\n".join(["case,patient,subject", *rows]))
    with pytest.raises(scanjudge.ChallengeError, match="patient, subject could each name the patient"):
        ranked(truth)
