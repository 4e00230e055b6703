"""From a clean file alone: `scanjudge corrupt`, `predict` as it goes, and what a result says of images and seeds."""

import json
import shutil
import statistics
import zipfile

import numpy as np
import pytest

import corruption_fixtures as fixtures
import medmnist_fixtures
import scanjudge as sj
from scanjudge.cli.tables import print_scores
from scanjudge.corruptions import sequence
from support import DATA, SHARED, needs_real_data, read_json, run

BREAST = "breastmnist"
WHOLE_RUNS = json.loads((DATA / "corruptions_golden.json").read_text())["whole_run_crc32"]


def write_clean(root, dataset=BREAST, seeds=range(10)):
    root.mkdir(exist_ok=True)
    labels = np.arange(len(seeds), dtype=np.uint8)[:, None] % 2
    images = [fixtures.image(dataset, seed) for seed in seeds]
    np.savez_compressed(root / f"{dataset}_224.npz", test_images=images, test_labels=labels)
    return root


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return write_clean(tmp_path_factory.mktemp("clean"))


@pytest.fixture(scope="module")
def written(clean, tmp_path_factory):
    root = shutil.copytree(clean, tmp_path_factory.mktemp("written") / "data")
    sj.corrupt_datasets(root, root, workers=1)
    return root


def contents(root):
    return {path.name: path.read_bytes() for path in (root / BREAST).iterdir()}


class Fingerprint:
    """Any pixel that differs changes its score."""

    def predict(self, image):
        return int(fixtures.checksum(image), 16) / 2**32


def predict(root, output, **options):
    return sj.predict(Fingerprint(), "medmnist_c", root, output, workers=2, **options)


def images_of(result):
    return result.details["tasks"]["medmnist_c"]["images"][BREAST]


def test_the_command_writes_the_official_files(tmp_path):
    for dataset in ("chestmnist", "dermamnist"):
        write_clean(tmp_path, dataset, (0, 2))
    done = run("corrupt", "--data-root", tmp_path, "--output", tmp_path / "out")
    assert "28 files are in" in done.stdout, done.stderr
    assert "Corrupting dermamnist: 150/150" in done.stderr
    for dataset, shape in (("chestmnist", (10, 224, 224)), ("dermamnist", (10, 224, 224, 3))):
        assert {path.stem for path in (tmp_path / "out" / dataset).iterdir()} == set(sj.list_corruptions(dataset))
        for name, checksum in WHOLE_RUNS[dataset].items():
            with np.load(tmp_path / "out" / dataset / f"{name}.npz") as file:
                assert (file["test_images"].shape, fixtures.checksum(file["test_images"])) == (shape, checksum)
                assert (file["test_labels"].dtype, file["test_labels"].tolist()) == (np.uint8, [[0], [1]] * 5)


def test_the_bytes_do_not_depend_on_the_workers(clean, written, tmp_path):
    sj.corrupt_datasets(clean, tmp_path, workers=5)
    assert contents(tmp_path) == contents(written)


def test_an_interrupted_run_leaves_only_whole_files_and_resumes(clean, written, tmp_path, monkeypatch):
    def failing(name, image, level, *others):
        if name == "motion_blur" and level["radius"] > 10:
            raise KeyboardInterrupt
        return begin(name, image, level, *others)

    begin = sequence.begin
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sequence, "begin", failing)
        sj.corrupt_datasets(clean, tmp_path, workers=2)
    assert contents(tmp_path).items() < contents(written).items()
    finished = (tmp_path / BREAST / "speckle_noise.npz").stat()
    (tmp_path / BREAST / ".0123456789abcdef.part").write_text("as a killed run leaves it")
    sj.corrupt_datasets(clean, tmp_path)
    assert contents(tmp_path) == contents(written)
    assert (tmp_path / BREAST / "speckle_noise.npz").stat().st_ino == finished.st_ino


def test_no_other_file_is_replaced_or_taken_for_finished(clean, written, tmp_path):
    root = shutil.copytree(written, tmp_path / "data")
    with pytest.raises(sj.UsageError, match="with the seed 1"):
        sj.corrupt_datasets(clean, root, seed=1)
    shutil.copy(root / BREAST / "pixelate.npz", root / BREAST / "motion_blur.npz")
    (root / BREAST / "contrast_down.npz").write_text("mine")
    before = contents(root)
    with pytest.raises(sj.UsageError, match=r"holds motion_blur.npz, contrast_down.npz"):
        sj.corrupt_datasets(clean, root)
    assert contents(root) == before


def test_files_with_earlier_labels_are_not_taken_for_finished(written, tmp_path):
    root = shutil.copytree(written, tmp_path / "data")
    file = root / "breastmnist_224.npz"
    images, labels = dict(np.load(file)).values()
    np.savez(file, test_images=images, test_labels=labels.ravel().astype(int))
    assert len(sj.corrupt_datasets(root, root)) == 7
    np.savez(file, test_images=images, test_labels=1 - labels)
    with pytest.raises(sj.UsageError, match="labels are not those of the clean file"):
        sj.corrupt_datasets(root, root)
    assert contents(root) == contents(written)


def test_a_file_or_a_broken_link_in_the_way_is_named_and_kept(clean, tmp_path):
    (tmp_path / BREAST).write_text("mine")
    with pytest.raises(sj.UsageError, match="breastmnist is a file, not a folder"):
        sj.corrupt_datasets(clean, tmp_path)
    link = tmp_path / "out" / BREAST / "pixelate.npz"
    link.parent.mkdir(parents=True)
    link.symlink_to(tmp_path / "unmounted")
    with pytest.raises(sj.UsageError, match=r"pixelate.npz is .*move it away"):
        sj.corrupt_datasets(clean, tmp_path / "out")
    assert link.is_symlink()


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("breastmnist", (2, 28, 28), "only breastmnist.npz.*Get breastmnist_224.npz"),
        ("breastmnist_224", (2, 28, 28), "not 224 x 224 pixels.*Get breastmnist_224.npz"),
        ("breastmnist_224", (2, 224, 224, 3), "this dataset's channels"),
        ("breastmnist_224", (2, 224, 224, 1), "Grey images have no axis of channels"),
        ("breastmnist_224", (3, 224, 224), "differ in number"),
    ],
)
def test_wrong_clean_files_are_refused(name, shape, message, tmp_path):
    np.savez(tmp_path / name, test_images=np.zeros(shape, np.uint8), test_labels=[[0], [1]])
    for function in (predict, sj.corrupt_datasets):
        with pytest.raises(sj.ChallengeError, match=message):
            function(tmp_path, tmp_path / "out")


def test_two_files_with_other_labels_are_both_named(clean, tmp_path):
    root = shutil.copytree(clean, tmp_path / "data")
    np.savez(root / "breastmnist.npz", test_labels=[[0], [1]])
    with pytest.raises(sj.ChallengeError, match=r"breastmnist_224.npz: .*\(breastmnist.npz\). Keep only"):
        predict(root, tmp_path / "out")


def test_predicting_as_it_goes_equals_the_files_and_ranks_only_with_the_same_images(clean, written, tmp_path):
    foreign = shutil.copytree(written, tmp_path / "foreign")
    with zipfile.ZipFile(foreign / BREAST / "pixelate.npz", "a") as archive:
        archive.comment = b""
    results = {
        "generated": predict(clean, tmp_path / "generated", batch_size=3),
        "written": predict(written, tmp_path / "written", corruption_seed=0),
        "reseeded": predict(clean, tmp_path / "reseeded", corruption_seed=1),
        "files": predict(foreign, tmp_path / "files"),
    }
    assert results["generated"].scores == results["written"].scores != results["reseeded"].scores
    stated = [(images_of(result)["source"], images_of(result)["seed"]) for result in results.values()]
    assert stated == [("generated", 0), ("written", 0), ("generated", 1), ("files", None)]
    assert [path.name for path in clean.iterdir()] == ["breastmnist_224.npz"]
    (tmp_path / "written/predictions/breastmnist/.scanjudge-images.json").unlink()
    sj.evaluate(tmp_path / "written/predictions", clean, benchmark="medmnist_c", output=tmp_path / "silent", workers=1)

    def notices(*names):
        return " ".join(sj.rank([tmp_path / name for name in names], resamples=20)["notices"])

    assert "corrupted images" not in notices("generated", "written")
    assert "silent: the result does not record its corrupted images" in notices("files", "silent")
    for pair in (("generated", "reseeded"), ("written", "files"), ("silent", "reseeded")):
        with pytest.raises(sj.ChallengeError, match="corrupted images of breastmnist differ"):
            notices(*pair)
    with pytest.raises(sj.UsageError, match="not known to have the corruption seed 1"):
        predict(written, tmp_path / "out", corruption_seed=1)


def test_a_folder_that_only_has_the_datasets_name_is_no_unfinished_set(clean, written, tmp_path):
    root = shutil.copytree(clean, tmp_path / "data")
    (root / "bloodmnist").mkdir()
    for _ in range(2):
        assert images_of(predict(root, root / BREAST))["source"] == "generated"
    shutil.copytree(written / BREAST, root / BREAST / "unzipped")
    with pytest.raises(sj.ChallengeError, match="7 image files not found"):
        predict(root, tmp_path / "out")


def test_files_of_other_clean_images_are_refused(written, tmp_path):
    root = write_clean(shutil.copytree(written, tmp_path / "data"), seeds=range(1, 11))
    with pytest.raises(sj.ChallengeError, match="made from other clean images"):
        predict(root, tmp_path / "out")


def test_training_seeds_add_up_only_on_the_same_images(clean, written, tmp_path):
    predict(clean, tmp_path, seed=0, corruption_seed=5, score=False)
    predict(clean, tmp_path, seed=1, score=False)
    result = predict(written, tmp_path, seed=2)
    assert result.details["tasks"]["medmnist_c"]["over_seeds"]["seeds"] == [1, 2]
    assert "on other images were left out (seed 0)" in " ".join(result.notices)
    assert "not asked for" not in " ".join(result.notices)
    archive = shutil.make_archive(tmp_path / "entry", "zip", tmp_path / "predictions")
    for entry in (tmp_path / "predictions", archive):
        with pytest.raises(sj.SubmissionError, match="a seed was predicted on other images"):
            sj.evaluate(entry, clean, benchmark="medmnist_c", workers=1)
    alone = sj.evaluate(archive, clean, benchmark="medmnist_c", workers=1, settings={"seeds": 0})
    assert images_of(alone)["seed"] == 5


@pytest.mark.parametrize("has_files", [False, True])
def test_a_saved_dataset_is_left_out_once_its_clean_images_change(has_files, clean, written, tmp_path):
    root = write_clean(shutil.copytree(written if has_files else clean, tmp_path / "data"), "pneumoniamnist", (0, 1))
    if has_files:
        with zipfile.ZipFile(root / BREAST / "pixelate.npz", "a") as archive:
            archive.comment = b""
    both = predict(root, tmp_path / "out").scores
    shutil.rmtree(root / BREAST, ignore_errors=True)
    assert predict(root, tmp_path / "out", dataset="pneumoniamnist").scores == both
    write_clean(root, seeds=range(1, 11))
    result = predict(root, tmp_path / "out", dataset="pneumoniamnist")
    assert result.scores["BE"] == both["BE_pneumoniamnist"]
    assert "on other images were left out (breastmnist)" in " ".join(result.notices)


PREDICTOR = """
from pathlib import Path
class Model:
    def __init__(self, seed):
        self.scale = float(Path("shared.txt").read_text()) + float(Path(f"seed{seed}.txt").read_text())
    def predict_batch(self, images):
        return images.mean(axis=(1, 2, 3)) / self.scale
load = Model
"""


@pytest.mark.parametrize("changed", ["predictor.py", "shared.txt"])
def test_seeds_add_up_with_their_own_weights_but_not_with_an_earlier_model(changed, written, tmp_path):
    def scored(seed):
        return sj.predict(model, "medmnist_c", written, tmp_path / "out", seed=seed, workers=1)

    def runs(result):
        return [name.removeprefix("breastmnist_") for name in result.tasks["medmnist_c"].cases.values]

    model = tmp_path / "model"
    model.mkdir()
    for name, text in {"predictor.py": PREDICTOR, "shared.txt": "255", "seed0.txt": "1"}.items():
        (model / name).write_text(text)
    scored(0)
    (model / "seed1.txt").write_text("2")
    assert runs(scored(1)) == ["seed0", "seed1"]
    (model / changed).write_text((model / changed).read_text() + "0")
    result = scored(0)
    assert runs(result) == ["seed0"]
    assert "by another model were left out (seed 1)" in " ".join(result.notices)
    with pytest.raises(sj.SubmissionError, match="by another model"):
        sj.evaluate(tmp_path / "out/predictions", written, benchmark="medmnist_c", workers=1)
    assert runs(scored(1)) == ["seed0", "seed1"]


def test_a_new_seed_of_other_code_is_scored_alone(written, tmp_path):
    class Blind:
        def predict(self, image):
            return 0.3

    predict(written, tmp_path, seed=0, score=False)
    result = sj.predict(Blind(), "medmnist_c", written, tmp_path, seed=1, workers=1)
    assert result.scores["AUC"] == 0.5
    notices = " ".join(result.notices)
    assert "by another model were left out (seed 0)" in notices
    assert "repeats the clean one" in notices
    assert "Run the model on" not in notices


def test_one_model_under_two_seeds_is_pointed_out(written, tmp_path):
    predict(written, tmp_path, seed=0, score=False)
    notices = " ".join(predict(written, tmp_path, seed=1).notices)
    assert "may be that of one model (breastmnist_seed0 and breastmnist_seed1)" in notices


def test_a_refused_run_leaves_the_result(written, tmp_path):
    predict(written, tmp_path, seed=0)
    before = sorted(tmp_path.iterdir())
    (tmp_path / "predictions/seed1/breastmnist").mkdir(parents=True)
    (tmp_path / "predictions/seed1/breastmnist/mine.txt").touch()
    for options in ({}, {"seed": 1}, {"seed": 0, "corruption_seed": 1}):
        with pytest.raises(sj.UsageError):
            predict(written, tmp_path, **options)
        assert sorted(tmp_path.iterdir()) == before


def test_files_that_are_not_one_set_are_refused(clean, written, tmp_path):
    root = shutil.copytree(written, tmp_path / "data")
    file, other = root / BREAST / "pixelate.npz", root / BREAST / "speckle_noise.npz"
    shutil.copy(other, file)
    with pytest.raises(sj.ChallengeError, match=r"pixelate.npz: .*another corruption than its name says"):
        predict(root, tmp_path / "out")
    np.savez(file, **np.load(other))
    with pytest.raises(sj.ChallengeError, match=r"pixelate.npz: .*same images as another corruption's .speckle_noise"):
        predict(root, tmp_path / "out")
    sj.corrupt_datasets(clean, tmp_path / "reseeded", seed=1)
    shutil.copy(tmp_path / "reseeded" / BREAST / file.name, file)
    with pytest.raises(sj.ChallengeError, match=r"pixelate.npz: .*another seed than the others .1, not 0"):
        predict(root, tmp_path / "out")


def test_a_damaged_file_is_written_again(written, tmp_path):
    root = shutil.copytree(written, tmp_path / "data")
    file = root / BREAST / "speckle_noise.npz"
    content = bytearray(file.read_bytes())
    content[-3000] ^= 255
    file.write_bytes(content)
    with pytest.raises(sj.ChallengeError, match="if `scanjudge corrupt` wrote it, run that again"):
        predict(root, tmp_path / "out")
    sj.corrupt_datasets(root, root)
    assert contents(root) == contents(written)
    file.write_bytes(content[:3000])
    with pytest.raises(sj.UsageError, match=r"speckle_noise.npz is damaged, truncated"):
        sj.corrupt_datasets(root, root)


def test_the_mean_and_sd_over_training_seeds(tmp_path, capsys):
    truth, datasets = tmp_path / "truth", [BREAST, "retinamnist"]
    medmnist_fixtures.write(truth, tmp_path / "in", datasets)
    result = sj.evaluate(tmp_path / "in", truth, output=tmp_path / "all", spread=True, workers=1)
    singles = [
        sj.evaluate(tmp_path / f"in/seed{seed}", truth, output=tmp_path / str(seed), workers=1) for seed in (0, 1, 2)
    ]
    assert "the same scores" not in " ".join(result.notices)
    published = read_json(tmp_path / "all/metrics.json")
    for key, mean in result.scores.items():
        values = [single.scores[key] for single in singles]
        assert mean == pytest.approx(statistics.fmean(values))
        assert published[f"{key}_seed_sd"] == round(statistics.stdev(values), 4) != published[f"{key}_std"]
    print_scores(result)
    assert f"{published['BE_seed_sd']:.4f}" in capsys.readouterr().out.split("SD over seeds")[1]
    ranking = sj.rank([tmp_path / "all", tmp_path / "0"], ["BE"], resamples=20, exclude_dataset=["retinamnist"])
    table = ranking["tables"][0]
    column = {row[0]: row[table["columns"].index("BE SD over seeds")] for row in table["rows"]}
    assert column == {"all": pytest.approx(published["BE_breastmnist_seed_sd"], abs=1e-4), "0": None}


@needs_real_data
@pytest.mark.slow
def test_real_breastmnist_scores_the_same_as_it_goes_and_from_files(tmp_path):
    real = np.load(SHARED / "medmnist-c/real/breastmnist.npz")
    images = real["test_images"].repeat(8, axis=1).repeat(8, axis=2)
    np.savez_compressed(tmp_path / "breastmnist_224", test_images=images, test_labels=real["test_labels"])
    generated = predict(tmp_path, tmp_path / "generated")
    sj.corrupt_datasets(tmp_path, tmp_path)
    written = predict(tmp_path, tmp_path / "written")
    assert (images_of(generated)["source"], images_of(written)["source"]) == ("generated", "written")
    assert generated.scores == written.scores
