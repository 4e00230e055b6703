"""MedMNIST-C's images under resampling, and its table of gains."""

import numpy as np
import pytest

import medmnist_fixtures as fixtures
import scanjudge
from scanjudge import UsageError
from scanjudge.engine.resample import Reducer, Resampling
from scanjudge.results.entries import Entry
from support import read_json

DATASETS = ["bloodmnist", "breastmnist", "chestmnist"]


@pytest.fixture(scope="module")
def robustness(tmp_path_factory):
    root = tmp_path_factory.mktemp("robustness")
    for name, boost in (("plain", 0), ("augmented", 0.15)):
        fixtures.write(root / "truth", root / "input" / name, DATASETS, (0, 1))
        for path in (root / "input" / name).rglob("*.npy"):
            scores, labels = np.load(path), fixtures.labels(path.parent.name)
            right = labels if labels.shape[1] > 1 else np.eye(scores.shape[1])[labels[:, 0]]
            np.save(path, (1 - boost) * scores + boost * np.tile(right, (len(scores) // len(labels), 1)))
        scanjudge.evaluate(root / "input" / name, root / "truth", output=root / name)
    return root


def test_a_resample_of_images_is_the_score_of_those_images(robustness, tmp_path):
    entry = Entry.read(robustness / "plain")
    reducer, task = Reducer.restored(entry, "truth"), entry.tasks["truth"]
    resampling = Resampling([entry], "truth", [reducer], 1, seed=1)
    draws = {name: resampling.resample(task.key(name)).draws[0, 0] for name in ("BE", "rBE", "AUC_corrupted")}
    (drawn,) = resampling.counts(reducer.evidence)
    fixtures.write(tmp_path / "truth", tmp_path / "input", DATASETS, (0, 1))
    for dataset in DATASETS:
        counts = drawn[np.array(reducer.evidence.cases) == dataset]
        picks = np.repeat(np.arange(len(counts)), counts.astype(int))
        for path in [tmp_path / f"truth/{dataset}.npy", *tmp_path.glob(f"input/*/{dataset}/*.npy")]:
            array = np.load(path)
            np.save(path, array.reshape(-1, len(counts), array.shape[1])[:, picks].reshape(array.shape))
    recomputed, observed = (
        scanjudge.evaluate(tmp_path / "input", tmp_path / "truth").scores,
        entry.tasks["truth"].scores,
    )
    for name in ("BE", "rBE"):
        assert draws[name] == pytest.approx(recomputed[name], rel=1e-5)
        assert draws[name] != pytest.approx(observed[name], rel=1e-3)
    assert draws["AUC_corrupted"] == pytest.approx(recomputed["AUC_corrupted"], abs=3e-4)


def test_the_augmentation_table(robustness, tmp_path):
    folders = [robustness / "plain", robustness / "augmented"]
    plain, augmented = (read_json(folder / "details.json")["tasks"]["truth"]["scores"] for folder in folders)
    ranking = scanjudge.rank(folders, "BE", baseline="plain", exclude_dataset=["chestmnist"], output=tmp_path)
    assert ranking["entries"][0]["name"] == "augmented"
    assert ranking["entries"][1]["score"] == pytest.approx((plain["BE_bloodmnist"] + plain["BE_breastmnist"]) / 2)
    rows = {row["key"]: row["gains"]["augmented"] for row in ranking["auc_gains"]}
    gains = {name: augmented[f"AUC_corrupted_{name}"] - plain[f"AUC_corrupted_{name}"] for name in DATASETS}
    assert rows["AUC_corrupted_chestmnist"]["gain"] == pytest.approx(gains["chestmnist"])
    assert rows["AUC_corrupted"]["gain"] == pytest.approx((gains["bloodmnist"] + gains["breastmnist"]) / 2)
    assert all(0 < row["interval"][0] < row["gain"] < row["interval"][1] for row in rows.values())
    with pytest.raises(UsageError, match="whole set"):
        scanjudge.rank(folders, "BE", method="test-then-rank")


def test_the_papers_table_shows_the_seeds(robustness, tmp_path):
    fixtures.write(tmp_path / "truth", tmp_path / "input", DATASETS, (0,))
    results = {"one": scanjudge.evaluate(tmp_path / "input", tmp_path / "truth"), "two": robustness / "plain"}
    scanjudge.rank(results, "BE", exclude_dataset=["chestmnist"], resamples=20, output=tmp_path / "board")
    scores = read_json(robustness / "plain/details.json")["tasks"]["truth"]["over_seeds"]["scores"]
    by_seed = [row["by_seed"] for row in scores if row["metric"] == "be" and row["part"] in DATASETS[:2]]
    header, _, *rows, _, caption = (tmp_path / "board/table.md").read_text().splitlines()
    shown = {row.split(" | ")[1]: row.split()[-2] for row in rows}
    assert header.endswith("| BE ↓ | Seed SD |")
    assert shown["one"] == "n/a"
    assert float(shown["two"]) == pytest.approx(np.mean(by_seed, axis=0).std(ddof=1), abs=0.05)
    assert all(words in caption for words in ("1 seed for one", "2 seeds for two", "variation between seeds"))
