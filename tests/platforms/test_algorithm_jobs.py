"""Grand Challenge's algorithm phases: each form in which a job names its case and gives its output."""

import pytest

import scanjudge
from containers import image_input, write_jobs
from scanjudge import SubmissionError, example
from scanjudge.contract.places import PerCase
from scanjudge.contract.rules import Content, Rules
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.engine.load import load_task, task_folders
from scanjudge.kinds.ct_generation.inputs import CtVolume, Unpaired
from scanjudge.platforms.grand_challenge import ALGORITHM
from support import GLIOMA, save, toy_pair, write_task, zip_folder


def ct_rules(id, cases, place=None):
    return Rules(id=id, kind="ct_generation", reader=CtVolume(), place=place or PerCase(), cases=cases)


CHESTS = ct_rules(id="chest", cases=["c1", "c2"])


def prompt_value(*cases):
    entries = [{"input_image_name": f"{case}.mha", "report": "Clear lungs."} for case in cases]
    return {"value": entries[0] if len(entries) == 1 else entries}


def prompt_file(case):
    return {"file": f"https://example.org/media/components/componentinterfacevalue/7/{case}.json?signature=x.y"}


def found(folder, *rules, limits=DEFAULT_LIMITS):
    """Name -> content."""
    submission = ALGORITHM.discover(folder, rules, limits, (), False)
    assert [str(problem) for problem in submission.problems] == []
    return {file.name: file.read_bytes(100) for file in submission.files}


@pytest.mark.parametrize(
    "ending", [".jpg", ".JPEG", ".svs", ".ndpi", ".mrxs", ".ome.tif", ".ome.tiff", ".e2e", ".fda", "_0000.jpg", ""]
)
def test_an_input_keeps_the_name_that_it_was_uploaded_under(ending, tmp_path):
    rules = ct_rules(id="t", cases=["1.2", "1.2.3"])
    write_jobs(tmp_path, [([image_input(case + ending)], {"images/mask": case.encode()}) for case in rules.cases])
    assert found(tmp_path, rules) == {"t/1.2.mha": b"1.2", "t/1.2.3.mha": b"1.2.3"}


def test_the_fullest_name_wins_and_an_unknown_ending_is_part_of_the_name(tmp_path):
    names = ["c1.ome.tif", "c1.tif", "c1.left.tif"]
    write_jobs(tmp_path, [([image_input(name)], {"images/mask": name.encode()}) for name in names])
    assert found(tmp_path, ct_rules(id="t", cases=["c1", "c1.ome"])) == {
        "t/c1.ome.mha": b"c1.ome.tif",
        "t/c1.mha": b"c1.tif",
    }


@pytest.mark.parametrize("prompt", [prompt_value, prompt_file])
def test_a_prompt_names_the_case(prompt, tmp_path):
    write_jobs(tmp_path, [([prompt(case), {"value": 7}], {"images/ct": case.encode()}) for case in CHESTS.cases])
    assert found(tmp_path, CHESTS) == {"chest/c1.mha": b"c1", "chest/c2.mha": b"c2"}


def test_a_bare_prompt_names_no_case(tmp_path):
    write_jobs(tmp_path, [([{"value": "Clear lungs."}], {"images/ct": b""})])
    submission = ALGORITHM.discover(tmp_path, [CHESTS], DEFAULT_LIMITS, (), False)
    assert submission.files == []
    assert "input_image_name" in str(submission.notices[0])


def test_one_image_for_several_prompts_is_refused(tmp_path):
    write_jobs(tmp_path, [([prompt_value("c1", "c2")], {"images/ct": b""})])
    assert "several cases" in str(ALGORITHM.discover(tmp_path, [CHESTS], DEFAULT_LIMITS, (), False).problems[0])


def test_each_job_adds_a_volume_to_an_unpaired_set(tmp_path):
    write_jobs(tmp_path, [([prompt_file("seed")], {"images/ct": volume}) for volume in (b"a", b"b")])
    assert sorted(found(tmp_path, ct_rules(id="t", cases=[], place=Unpaired(count=2, or_more=True))).values()) == [
        b"a",
        b"b",
    ]


def test_a_file_for_all_cases_keeps_its_name(tmp_path):
    rules = load_task(*task_folders(example.GROUND_TRUTH / "robustness")).rules
    write_jobs(tmp_path, [([image_input("all.mha")], {"breastmnist.npz": b"scores", "log.csv": b""})])
    assert found(tmp_path, rules) == {"robustness/breastmnist.npz": b"scores"}


@pytest.fixture
def zipped(tmp_path):
    """A ground truth, and its predictions as the bytes of one zip."""
    truth = write_task(tmp_path / "truth", "segmentation", **GLIOMA)
    for case, prediction in zip(("secret_1", "secret_2"), toy_pair(), strict=True):
        save(truth / f"{case}.mha", toy_pair()[0])
        save(tmp_path / f"files/volumes/{case}.nii.gz", prediction)
    return truth, zip_folder(tmp_path / "files", tmp_path / "predictions.zip").read_bytes()


def test_one_zip_holds_every_case(zipped, tmp_path):
    truth, data = zipped
    write_jobs(tmp_path / "input", [([prompt_file("prompts")], {"predictions.zip": data})])
    result = scanjudge.evaluate(tmp_path / "input", truth, platform="grand-challenge-algorithm")
    assert result.metrics == scanjudge.evaluate(tmp_path / "files", truth).metrics


@pytest.mark.parametrize(
    ("contents", "limits", "message"),
    [
        (lambda data: [data, data.replace(b"secret_2.", b"secret_1.")], DEFAULT_LIMITS, "duplicate files"),
        (lambda data: [data[:-30]], DEFAULT_LIMITS, "zip is damaged"),
        (lambda data: [data] * 3, Limits(max_files=4), "too many files"),
    ],
)
def test_faulty_zips(contents, limits, message, zipped, tmp_path):
    truth, data = zipped
    write_jobs(tmp_path / "input", [([prompt_file("prompts")], {"predictions.zip": each}) for each in contents(data)])
    with pytest.raises(SubmissionError, match=message) as refusal:
        scanjudge.evaluate(tmp_path / "input", truth, platform="grand-challenge-algorithm", limits=limits)
    assert "secret" not in str(refusal.value)


def test_a_json_value_goes_to_the_task_that_claims_it(tmp_path):
    values = Rules(id="values", kind="numbers", reader=Content(), place=PerCase("{case}.json"), cases=["c1"])
    outputs = {"images/mask": b"mask", "likelihood.json": b"0.0"}
    write_jobs(tmp_path / "one", [([image_input("c1.nii.gz")], outputs)])
    assert found(tmp_path / "one", CHESTS, values) == {"chest/c1.mha": b"mask", "values/c1.json": b"0.0"}

    write_jobs(tmp_path / "two", [([image_input("c1.nii.gz")], outputs | {"age.json": b"61"})])
    assert "output_socket" in str(ALGORITHM.discover(tmp_path / "two", [values], DEFAULT_LIMITS, (), False).problems[0])
    values = values.model_copy(update={"output_socket": "age"})
    assert found(tmp_path / "two", values) == {"values/c1.json": b"61"}
