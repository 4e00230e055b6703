"""Each stage against the official VLM3D evaluator's values on stand-in weights.

The networks run as they do on any CPU: exported, on ONNX Runtime. By default each stage is checked on one phantom, and
the keys on the fewest cases that show them. `pytest -m slow` adds the other phantoms and cases.
"""

import hashlib

import numpy as np
import openpyxl
import pytest

import ct_fixtures
import scanjudge
from scanjudge.core.limits import Limits
from scanjudge.features import embedding, preprocess
from scanjudge.features.networks import ct_clip
from scanjudge.features.preprocess import PLANES
from scanjudge.features.volumes import Reading
from scanjudge.io.source import Source
from scanjudge.kinds.ct_generation.spec import CtSpec
from scanjudge.metrics.feature_sets import chunked_distance, frechet_distance
from stand_ins import open_stand_in, write_checkpoint
from support import DATA, golden, read_json, write_task

GOLDEN = golden("ct")
OFFICIAL = CtSpec(protocol="vlm3d-2026")
REDUCED = {"spacing_mm": 6.0, "shape": [64, 48, 56]}
YEARS = {"2025": "radimagenet_resnet50", "2026": "squeezenet1_1"}
SEEDS = [3, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (0, 1, 2, 4, 5, 6, 7))]


@pytest.fixture
def phantom(tmp_path):
    def read(seed):
        ct_fixtures.write_phantom(seed, tmp_path / "phantom.mha")
        volume = Reading().from_file(Source.of(tmp_path / "phantom.mha"), Limits())
        assert hashlib.sha256(volume.hu_ijk.T.tobytes()).hexdigest() == GOLDEN["phantoms"][str(seed)]["sha256"]
        return volume

    return read


def within(label, error, tolerance):
    print(f"\nmeasured {label}: {error:.1e}")
    assert error <= tolerance, label


def assert_summary(label, array, expected, tolerance):
    ours = ct_fixtures.summary(np.asarray(array))
    assert ours["shape"] == expected["shape"]
    errors = [
        np.abs(np.subtract(ours[name], expected[name])).max() for name in ("mean", "std", "min", "max", "probe_value")
    ]
    within(label, max(errors), tolerance)


def assert_vector(label, ours, expected):
    within(label, np.linalg.norm(np.asarray(ours) - expected) / np.linalg.norm(expected), 1e-4)


def assert_slice_feature(ours, expected):
    errors = [np.linalg.norm(ours) - expected["norm"], ours.mean() - expected["mean"]]
    errors.append(np.linalg.norm(ours[::64] - expected["every_64th"]))
    within("slice features", np.abs(errors).max() / expected["norm"], 1e-4)


def padded(resampled):
    whole = np.full(resampled.spec.shape, -1000, np.float32)
    whole[resampled.places] = resampled.inside_hu
    return whole


@pytest.mark.parametrize("seed", SEEDS)
def test_ctnet(seed, phantom, weights_folder):
    expected, images = GOLDEN["fvd"]["phantoms"][str(seed)], list(preprocess.fvd_images(phantom(seed), OFFICIAL.fvd))
    assert_summary("FVD input", np.concatenate(images) - np.float32(0.449), expected["input"], 1e-4)
    steps = open_stand_in("ctnet", weights_folder)
    maps = steps["images"].each(images)
    assert_summary("CT-Net trunk", maps, expected["trunk"], 1e-3)
    assert_vector("CT-Net embedding", steps["head"].one(maps), expected["embedding"])


@pytest.mark.parametrize("year", YEARS)
def test_fvd_from_stored_embeddings(year):
    ridge = CtSpec(protocol=f"vlm3d-{year}").fvd.ridge
    for name, entry in GOLDEN["fvd"]["distances"].items():
        sides = [
            np.array([GOLDEN["fvd"]["phantoms"][str(seed)]["embedding"] for seed in entry[side]])
            for side in ("ground_truth", "prediction")
        ]
        if name == "same":
            assert frechet_distance(*sides, ridge=ridge) == 0
        else:
            within(
                "FVD from stored embeddings", abs(frechet_distance(*sides, ridge=ridge) / entry[f"v{year}"] - 1), 1e-6
            )
        if name == "pooled":
            assert chunked_distance(*sides, 4, ridge) == pytest.approx(GOLDEN["fvd"]["FVD_CTNet"][f"v{year}"], rel=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_ct_clip_image_tower(seed, phantom, weights_folder):
    expected, voxels = GOLDEN["clip"]["phantoms"][str(seed)], preprocess.ct_clip_volume(phantom(seed), OFFICIAL.clip)
    assert_summary("CLIP input", voxels, expected["input"], 1e-4)
    steps, tensors = open_stand_in("ct_clip", weights_folder), ct_clip.image_tensors(weights_folder / "CT-CLIP_v2.pt")
    assert_summary("position bias", ct_clip.position_bias(tensors), GOLDEN["clip"]["position_bias"], 1e-3)
    tokens = embedding.ct_clip_tokens(voxels, steps)
    assert_summary("tokens", tokens, expected["patch_tokens"], 1e-3)
    tokens = embedding.ct_clip_stack(tokens, "spatial", steps)
    assert_summary("tokens", tokens.reshape(24, 576, -1), expected["after_spatial"], 1e-3)
    tokens = embedding.ct_clip_temporal(tokens, steps)
    assert_summary("tokens", tokens, expected["before_quantiser"], 1e-3)
    quantised = np.stack([steps["quantiser"].one(plane) for plane in tokens])
    official = tensors["vq._codebook.embed"][0].numpy()[np.load(DATA / "ct_golden_codes.npz")[f"phantom_{seed}"]]
    within("codes", np.count_nonzero((quantised != official).any(axis=-1)), 14)
    within("image latent", 1 - steps["latent"].one(quantised.mean(axis=0)) @ np.array(expected["latent"]), 1e-4)


def test_ct_clip_text_tower(weights_folder):
    files = {"weights": write_checkpoint("ct_clip", weights_folder), "vocabulary": weights_folder / "vocab.txt"}
    cases = list(GOLDEN["clip"]["cases"].values())
    prompts = [case["prompt"] or "" for case in cases]
    assert ct_clip.tokenise(files["vocabulary"], prompts, 30522)[0] == [case["token_ids"] for case in cases]
    latents, cut = ct_clip.embed_texts(files, "cpu", prompts)
    assert cut == [False, False, True, False]
    for latent, case in zip(latents, cases, strict=True):
        assert_vector("text latent", latent, case["text_latent"])


@pytest.mark.parametrize("seed", range(8))
def test_fid_input(seed, phantom):
    resampled = preprocess.FidVolume.of(phantom(seed), CtSpec(protocol="vlm3d-2026", fid=REDUCED).fid)
    assert_summary("FID input", padded(resampled), GOLDEN["fid"]["reduced"]["inputs"][str(seed)], 0.01)


@pytest.mark.parametrize("name", YEARS.values())
@pytest.mark.parametrize("seed", [2, 3])
def test_fid_features(name, seed, phantom, weights_folder):
    network = open_stand_in(name, weights_folder)["images"]
    resampled = preprocess.FidVolume.of(phantom(seed), CtSpec(protocol="vlm3d-2026", fid=REDUCED).fid)
    for plane, expected in GOLDEN["fid"]["reduced"][name]["features"][str(seed)].items():
        features = network.each(resampled.images(plane))
        assert list(features.shape) == expected["shape"]
        for index, feature in expected["slices"].items():
            assert_slice_feature(features[int(index)], feature)


@pytest.mark.parametrize("seed", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_fid_at_official_size(seed, phantom, weights_folder):
    expected, resampled = (
        GOLDEN["fid"]["official_size"]["phantoms"][str(seed)],
        preprocess.FidVolume.of(phantom(seed), OFFICIAL.fid),
    )
    assert_summary("FID input", padded(resampled), expected["input"], 0.01)
    networks = {name: open_stand_in(name, weights_folder)["images"] for name in YEARS.values()}
    for plane in PLANES:
        images = {str(n): image for n, image in enumerate(resampled.images(plane)) if n in (0, 200, 300)}
        for name, network in networks.items():
            for index, feature in zip(images, network.each(images.values()), strict=True):
                assert_slice_feature(feature, expected[name][plane][index])


def official_run(folder, weights, year, metrics, cases):
    """From files to the written keys, with the official prompt sheet and checkpoint containers."""
    truth = write_task(folder / "truth", "ct_generation", protocol=f"vlm3d-{year}", metrics=metrics, fid=REDUCED)
    (folder / "input").mkdir(exist_ok=True)
    book = openpyxl.Workbook()
    book.active.append(["Names", "Text_prompts"])
    for case in cases:
        ct_fixtures.write_phantom(GOLDEN["cases"][case]["ground_truth"], truth / f"{case}.mha")
        ct_fixtures.write_phantom(GOLDEN["cases"][case]["prediction"], folder / "input" / f"{case}.mha")
        if prompt := GOLDEN["clip"]["cases"].get(case, {}).get("prompt"):
            book.active.append([f"{case}.mha", prompt])
    book.save(truth / "data_input.xlsx")
    for metric in metrics:
        write_checkpoint({"fvd": "ctnet", "clip": "ct_clip", "fid": YEARS[year]}[metric], weights)
    scanjudge.evaluate(
        folder / "input", truth, output=folder / "out", weights=weights, cache=folder / "cache", workers=1
    )
    details = read_json(folder / "out/details.json")["tasks"]["truth"]
    assert read_json(folder / "out/metrics.json") == {key: round(value, 4) for key, value in details["scores"].items()}
    return details


@pytest.mark.parametrize("year", YEARS)
def test_fid_keys(year, tmp_path, weights_folder):
    details = official_run(tmp_path, weights_folder, year, ["fid"], GOLDEN["fid"]["reduced"]["cases"])
    for key, value in GOLDEN["fid"]["reduced"][YEARS[year]]["scores"].items():
        within("FID", abs(details["scores"][key] / value - 1), 1e-4)
    assert details["provenance"]["settings"]["overrides"] == {"fid.spacing_mm": 6.0, "fid.shape": [64, 48, 56]}


@pytest.mark.parametrize(
    ("cases", "expected", "pooled"),
    [
        (["case_e", "case_f"], GOLDEN["fvd"]["distances"]["chunk_2"], "chunk_2"),
        pytest.param(GOLDEN["fvd"]["cases"], GOLDEN["fvd"]["FVD_CTNet"], "pooled", marks=pytest.mark.slow),
    ],
)
def test_fvd_key(cases, expected, pooled, tmp_path, weights_folder):
    for year in YEARS:  # the second year differs in its ridge alone, so its features come from the cache
        details = official_run(tmp_path, weights_folder, year, ["fvd"], cases)
        within("FVD", abs(details["scores"]["FVD_CTNet"] / expected[f"v{year}"] - 1), 1e-4)
        assert details["fvd"]["pooled"] == pytest.approx(GOLDEN["fvd"]["distances"][pooled][f"v{year}"], rel=1e-4)
        assert sum("rewards a collapsed generator" in notice for notice in details["notices"]) == 1


def test_clip_keys_of_one_case(tmp_path, weights_folder):
    scores = official_run(tmp_path, weights_folder, "2026", ["clip"], ["case_a"])["scores"]
    text, image = (GOLDEN["clip"]["cases"]["case_a"][name] for name in ("i2t", "i2i"))
    for key, value in {"CLIPScore": text, "CLIPScore_I2I": image, "CLIPScore_mean": (text + image) / 2}.items():
        within("CLIP scores", abs(scores[key] - value), 0.2)


@pytest.mark.slow
def test_clip_keys(tmp_path, weights_folder):
    details = official_run(tmp_path, weights_folder, "2026", ["clip"], GOLDEN["clip"]["cases"])
    for key, value in GOLDEN["clip"]["scores"].items():
        within("CLIP scores", abs(details["scores"][key] - value), 0.2)
    assert details["truncated_prompts"] == ["case_c"]
    assert any("case_d: no prompt" in notice for notice in details["notices"])
