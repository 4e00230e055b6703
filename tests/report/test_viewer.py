"""The case viewer in a real browser. Its pixels are compared with the voxels that were saved."""

import base64
import io
import json
import os
import re
import subprocess

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import scanjudge
from browser import (
    _FIREFOX_SETTINGS,
    DESKTOP,
    FIREFOX,
    PHONE,
    layout_faults,
    needs_chromium,
    needs_firefox,
    watched_page,
)
from dicom_writers import write_rtstruct, write_seg, write_series
from support import TOY_AFFINE, save, write_task

pytestmark = needs_chromium
SHAPE = (40, 36, 20)
RAS = np.diag([1.0, 1.5, 3.0, 1])
BLUE, ORANGE, SHARED, BLACK, WHITE = [47, 155, 255], [255, 106, 26], [69, 77, 89], [0, 0, 0], [255, 255, 255]


@pytest.fixture(scope="module")
def page():
    with watched_page(has_touch=True) as page:
        yield page


def box(*centre, shape=SHAPE, reach=2):
    mask = np.zeros(shape, np.uint8)
    mask[tuple(slice(at - reach, at + reach + 1) for at in centre)] = 1
    return mask


# A match, a larger false cube on the patient's right, in front and above, and a missed one. No two share a slice.
MATCH, FALSE, MISSED = box(18, 17, 9), box(32, 28, 15, reach=3), box(5, 6, 3)


def settled(page):
    page.wait_for_selector('.stage[aria-busy="false"]')


def opened(page, folder, width=DESKTOP, truth="truth", entry="input"):
    scanjudge.evaluate(folder / entry, folder / truth, output=folder / "out", report=True, workers=1)
    page.set_viewport_size({"width": width, "height": 850})
    page.goto((folder / "out/report.html").as_uri())
    settled(page)


def write_pair(folder, reference=MATCH | MISSED, prediction=MATCH | FALSE, affine=RAS, name="a.nii"):
    save(folder / "truth" / name, reference, affine)
    save(folder / "input" / name, prediction, affine)


def pictures(page):
    """Those that are shown, as (row, column, colour)."""
    addresses = page.locator("canvas:visible").evaluate_all("all => all.map((canvas) => canvas.toDataURL())")
    files = [io.BytesIO(base64.b64decode(address.partition(",")[2])) for address in addresses]
    return [np.asarray(Image.open(file).convert("RGB")) for file in files]


def where(picture, colour):
    """The rows and columns of that colour, but for stray pixels at a blended edge."""
    is_colour = (picture == colour).all(axis=-1)
    return np.nonzero(is_colour & np.roll(is_colour, 1, 0) & np.roll(is_colour, 1, 1))


def under_cross(page):
    """The colour in each picture, between the arms of the green cross."""
    colours = []
    for picture in pictures(page):
        red, green, blue = picture.astype(int).transpose(2, 0, 1)
        rows, columns = np.nonzero((green > red + 15) & (green > blue + 10) & (green > 90))
        colours.append(picture[(rows.min() + rows.max()) // 2, (columns.min() + columns.max()) // 2].tolist())
    return colours


def cross(page):
    return tuple(map(int, re.findall(r"\d+", page.locator("output").inner_text())))


def places(page):
    return [text.partition(". ")[2] for text in page.locator(".mark option").all_inner_texts()]


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_it_opens_on_the_largest_error_and_works_by_keyboard_and_touch(page, tmp_path, width):
    write_pair(tmp_path)
    write_pair(tmp_path, prediction=MATCH, name="b.nii")
    write_pair(tmp_path, MATCH, MATCH, name="perfect.nii")
    opened(page, tmp_path, width)
    assert "holds 2 of the 3 cases" in page.locator(".holds").inner_text()
    assert places(page) == ["False object: 1.54 mL (343 voxels)", "Missed object: 0.562 mL (125 voxels)"]
    assert page.locator(".summary").inner_text().startswith(f"Dice_1 {250 / (250 + 468):.4f}")
    assert (cross(page), under_cross(page)) == ((32, 28, 15), [ORANGE] * 3)
    assert page.locator("figcaption").first.inner_text() == "axial, slice k = 15 of 0 to 19"

    page.locator("canvas").first.focus()
    page.keyboard.press("n")
    assert (cross(page), under_cross(page)) == ((5, 6, 3), [BLUE] * 3)
    for _ in range(3):
        page.keyboard.press("ArrowUp")
    assert (cross(page), under_cross(page)) == ((5, 6, 6), [BLACK] * 3)
    page.get_by_role("button", name="b", exact=True).press("Enter")
    settled(page)
    assert (page.locator("h4").inner_text(), cross(page)) == ("b", (5, 6, 3))

    page.get_by_role("button", name="a", exact=True).tap()
    settled(page)
    page.get_by_role("slider", name="axial slice").tap()  # in its middle
    rows, columns = where(pictures(page)[0], SHARED)
    page.locator("canvas").first.tap(position={"x": columns.mean(), "y": rows.mean()})
    assert cross(page)[:2] == (18, 17)
    assert under_cross(page) == [SHARED] * 3
    page.get_by_role("button", name="Zoom in").tap()
    assert np.ptp(where(pictures(page)[0], SHARED)[0]) == pytest.approx(1.5 * np.ptp(rows), rel=0.15)
    page.get_by_role("button", name="Next").tap()
    assert cross(page) == (5, 6, 3)
    assert layout_faults(page) == []


@pytest.mark.parametrize("storage", ["RAS", "turned", "oblique"])
def test_sides_and_proportions_are_the_patients(page, tmp_path, storage):
    sides, affine = [MATCH | MISSED, MATCH | FALSE], RAS.copy()
    if storage == "turned":  # the same patient, stored head first and from right to left
        sides = [side[::-1].transpose(2, 0, 1) for side in sides]
        affine = RAS[:, [2, 0, 1, 3]] * [1, -1, 1, 1]
    if storage == "oblique":
        affine[:3, :3] = Rotation.from_euler("x", 20, degrees=True).as_matrix() @ RAS[:3, :3]
    write_pair(tmp_path, *sides, affine)
    opened(page, tmp_path)
    assert cross(page) == ((15, 7, 28) if storage == "turned" else (32, 28, 15))
    for picture, proportion in zip(pictures(page), (1.5 / 1, 3 / 1, 3 / 1.5), strict=True):
        rows, columns = where(picture, ORANGE)
        assert max(rows.mean(), columns.mean()) < len(picture) / 2  # right, front and head are left and up
        assert (np.ptp(rows) + 3) / (np.ptp(columns) + 3) == pytest.approx(proportion, rel=0.1)
    assert ("tilted by up to 20°" in page.locator(".about").inner_text()) == (storage == "oblique")


@pytest.mark.parametrize(
    ("reference", "scan"),
    [("a.nii", "images/a.mha"), ("labelsTr/a.nii", "imagesTr/a_0000.nii"), ("a/segmentation.nii", "a/imaging.nii")],
)
def test_the_scan_lies_beneath(page, tmp_path, reference, scan):
    write_task(tmp_path / "truth", "segmentation", label_space={1: "lesion"}, metrics=["pooled_dice"])
    save(tmp_path / "truth" / reference, MATCH | MISSED, RAS)
    save(tmp_path / "truth" / scan, 300 * FALSE.astype(np.int16) - 100, RAS)
    save(tmp_path / "input/a.nii", MATCH | FALSE, RAS)
    opened(page, tmp_path)
    assert f"Drawn over {scan}, at full resolution. Grey runs from -100 to 200." in page.locator(".about").inner_text()
    page.get_by_label("Colours").uncheck()
    assert under_cross(page) == [WHITE] * 3
    page.get_by_role("button", name="Next").click()
    assert under_cross(page) == [BLACK] * 3


def test_a_colour_picture_shows_what_its_red_lacks(page, tmp_path):
    mask = box(20, 20, shape=(40, 60))
    colours = np.stack([np.full_like(mask, 200), 150 * mask, 150 * mask], axis=-1)
    for folder, pixels in (("truth", mask), ("truth/images", colours), ("input", 0 * mask)):
        (tmp_path / folder).mkdir()
        Image.fromarray(pixels).save(tmp_path / folder / "a.png")
    opened(page, tmp_path)
    page.get_by_label("Colours").uncheck()
    assert under_cross(page) == [WHITE]


def test_it_tells_of_a_consensus_and_of_voxels_that_are_not_scored(page, tmp_path):
    write_task(tmp_path / "truth", "segmentation", {"layout": "{case}/annotation_{rater}"}, consensus="unanimous")
    save(tmp_path / "truth/a/annotation_1.nii", MATCH, RAS)
    save(tmp_path / "truth/a/annotation_2.nii", MATCH | MISSED, RAS)
    save(tmp_path / "input/a.nii", MATCH | FALSE, RAS)
    opened(page, tmp_path)
    assert "consensus of 2 raters (unanimous). Voxels that are not scored" in page.locator(".about").inner_text()


def test_a_scan_that_lies_elsewhere_costs_no_score(page, tmp_path):
    write_pair(tmp_path)
    save(tmp_path / "truth/images/a.nii", MATCH, RAS + 500 * np.eye(4, k=3))
    opened(page, tmp_path)
    about = page.locator(".about").inner_text()
    assert re.search("Not drawn over images/a.nii.*Check that this is the scan", about)
    assert "prediction" not in about


def test_a_small_budget_is_kept_and_loses_no_error(page, tmp_path, monkeypatch):
    monkeypatch.setattr("scanjudge.report.page.BUDGET_BYTES", 9000)
    rng = np.random.default_rng(0)
    reference = np.zeros((96, 96, 48), np.uint8)
    reference[:60] = rng.random((60, 96, 48)) < 0.5
    prediction = reference.copy()
    prediction[91, 50, 31] = 1
    write_pair(tmp_path, reference, prediction)
    save(tmp_path / "truth/images/a.nii", rng.normal(size=reference.shape).astype(np.float32), RAS)
    opened(page, tmp_path)
    assert len(page.locator(".viewer script").text_content()) < 9000 * 4 / 3 + 2000
    assert re.search("reduced to .* with every error kept.*elsewhere reduced to", page.locator(".about").inner_text())
    assert cross(page) == (91, 50, 31)
    assert all(red > blue + 100 for red, _, blue in under_cross(page))


def test_a_distant_voxel_is_listed_beside_many_larger_slivers_and_does_not_fill_the_frame(page, tmp_path):
    reference = np.zeros(SHAPE, np.uint8)
    reference[2:38, 2:6, 2:8] = 1
    prediction = reference | box(30, 30, 16, reach=0)
    prediction[2:38:2, 6, 2:8] = 1
    write_pair(tmp_path, reference, prediction)
    opened(page, tmp_path)
    page.get_by_label("Go to").select_option(label="11. False object: 0.0045 mL (1 voxel)")
    assert (cross(page), under_cross(page)) == ((30, 30, 16), [ORANGE] * 3)
    assert where(pictures(page)[0], ORANGE)[0].size < 100


def test_merged_objects_in_a_picture(page, tmp_path):
    reference = np.zeros((30, 60), np.uint8)
    reference[4:13, 40:49], reference[4:13, 49:58], reference[20:25, 5:10] = 1, 2, 3
    write_task(tmp_path / "truth", "segmentation", {"mode": "2d_instance"}, metrics=["pq"])
    (tmp_path / "input").mkdir()
    Image.fromarray(reference).save(tmp_path / "truth/a.png")
    Image.fromarray(np.where(reference == 2, 1, reference)).save(tmp_path / "input/a.png")
    opened(page, tmp_path)
    assert places(page)[0] == "Predicted object with no IoU over 0.5: 162 pixels"
    assert "left and right are not marked" in page.locator(".about").inner_text()
    page.get_by_label("Go to").select_option(index=1)
    assert cross(page) == (44, 8)
    (picture,) = pictures(page)
    row = picture[where(picture, SHARED)[0].min() + 5].sum(axis=-1) > 400
    lines = np.flatnonzero(row & ~np.roll(row, 1))
    assert len(lines) == 3 and lines.min() > len(picture) / 2


@pytest.mark.parametrize("form", ["DICOM", "a mask for each structure"])
def test_named_structures(page, tmp_path, form):
    reference, prediction = {"liver": MATCH | MISSED, "cyst": MATCH}, {"liver": MATCH, "cyst": MATCH | FALSE}
    if form == "DICOM":
        write_series(tmp_path / "export", np.zeros(SHAPE), TOY_AFFINE)
        write_rtstruct(tmp_path / "export/RS.dcm", {name: mask > 0 for name, mask in reference.items()}, TOY_AFFINE)
        write_seg(tmp_path / "model.dcm", {name: mask > 0 for name, mask in prediction.items()}, TOY_AFFINE)
        opened(page, tmp_path, truth="export/RS.dcm", entry="model.dcm")
    else:
        write_task(tmp_path / "truth", "segmentation")
        for case in "ab":
            for name in reference:
                write_pair(tmp_path, reference[name], prediction[name], name=f"{case}/segmentations/{name}.nii.gz")
        opened(page, tmp_path)
    assert page.locator(".layer option").all_inner_texts() == ["cyst", "liver"]
    assert re.fullmatch(r"False object: .* \(343 voxels\)", *places(page))
    page.get_by_label("Region").select_option("liver")
    settled(page)
    assert re.fullmatch(r"Missed object: .* \(125 voxels\)", *places(page))
    assert all(blue > red + 100 for red, _, blue in under_cross(page))


def test_synthesis_shows_the_difference(page, tmp_path):
    write_task(tmp_path / "truth", "synthesis", metrics=["mae"])
    image = 1000 * MATCH.astype(np.int16)
    write_pair(tmp_path, image, image + 1000 * box(32, 28, 15, reach=0).astype(np.int16) - 50 * MISSED)
    opened(page, tmp_path)
    assert places(page) == ["Too high by 1000", "Too low by 50"]
    assert cross(page) == (32, 28, 15)
    assert np.allclose(under_cross(page), [ORANGE] * 3, atol=3)
    assert "Grey runs from -50 to 1000" in page.locator(".about").inner_text()
    for layer, colour in (("prediction", WHITE), ("reference", [12] * 3)):
        page.get_by_label("Show").select_option(layer)
        assert under_cross(page) == [colour] * 3


@pytest.mark.parametrize("error", [905, 10**6])
def test_an_error_in_a_bright_lesion_shows_in_both_images_and_is_listed_once(page, tmp_path, error):
    write_task(tmp_path / "truth", "synthesis", metrics=["mae"])
    image = np.random.default_rng(0).normal(200, 20, SHAPE).astype(np.float32)
    image[8:26, 10, 10] = 700
    write_pair(tmp_path, image, image + 5 + np.float32(error) * (image == 700))
    opened(page, tmp_path)
    assert places(page) == [f"Too high by {error + 5:.4g}", "Too high by 5"]
    page.get_by_label("Show").select_option("prediction")
    assert under_cross(page) == [WHITE] * 3
    page.get_by_label("Show").select_option("reference")
    assert np.allclose(under_cross(page), 128, atol=1)


def test_detection_is_coloured_by_outcome(page, tmp_path):
    write_task(tmp_path / "truth", "detection", metrics=["ap"])
    prediction = 0.9 * box(19, 17, 9) + 0.6 * box(34, 30, 17, reach=1)
    write_pair(tmp_path, MATCH | FALSE, prediction.astype(np.float32))
    opened(page, tmp_path)
    assert page.locator(".summary").inner_text() == "1 of 2 lesions missed, 1 false positive"
    assert places(page)[1].startswith(f"False positive at confidence 0.6 (IoU {27 / 343:.3g}, under 0.1)")
    for colour in (BLUE, ORANGE):
        assert under_cross(page) == [colour] * 3
        page.get_by_role("button", name="Next").click()
    assert under_cross(page) == [SHARED] * 3
    assert [where(pictures(page)[0], colour)[0].size for colour in (BLUE, ORANGE)] == [0, 0]


def test_detection_shows_hits_and_misses(page, tmp_path):
    write_task(tmp_path / "truth", "detection", metrics=["ap"])
    write_pair(tmp_path, MATCH, (0.9 * MATCH + 0.3 * FALSE).astype(np.float32), name="alarm.nii")
    write_pair(tmp_path, prediction=(0.9 * MATCH + 0.6 * FALSE).astype(np.float32), name="miss.nii")
    write_pair(tmp_path, MATCH, MATCH.astype(np.float32), name="right.nii")
    opened(page, tmp_path)
    assert page.locator(".viewer td button").all_inner_texts() == ["miss", "alarm"]
    texts = [text.partition(":")[0] for text in places(page)]
    assert texts == ["Missed lesion", "False positive at confidence 0.6", "Hit at confidence 0.9"]
    for colour in (BLUE, ORANGE, SHARED):
        assert under_cross(page) == [colour] * 3
        page.get_by_role("button", name="Next").click()


def test_the_worst_case_by_another_metric_is_held_too(page, tmp_path):
    for n in range(11):
        write_pair(tmp_path, MATCH, box(19 + n % 2, 18, 9), name=f"shifted_{n}.nii")
    write_pair(tmp_path, MATCH, MATCH | box(35, 30, 17, reach=1), name="blob.nii")
    opened(page, tmp_path)
    names = page.locator(".viewer td button").all_inner_texts()
    assert (len(names), names[-1]) == (10, "blob")


@pytest.mark.parametrize("shape", [(40, 36), (40, 36, 1), (40, 1, 36), (1, 40, 36)])
def test_one_slice_with_an_empty_reference(page, tmp_path, shape):
    write_task(tmp_path / "truth", "segmentation", label_space={1: "lesion"})
    prediction = box(30, 8, shape=(40, 36)).reshape(shape)
    write_pair(tmp_path, 0 * prediction, prediction)
    save(tmp_path / "truth/images/a.nii", np.zeros(shape, np.int16), RAS)
    opened(page, tmp_path)
    assert prediction[cross(page)]
    assert re.fullmatch(r"False object: [\d.]+ mm² \(25 pixels\)", *places(page))
    ((red, _, blue),) = under_cross(page)
    assert red > blue + 100


PLUGIN = """
from scanjudge.plugins import Input, Kind, Mark, Mask, Metric, Outlines, Viewer

def wrong(case):
    return int((case["reference"] != case["prediction"]).sum())

def views(case, scoring, parts):
    return [Outlines(case["reference"], case["prediction"], marks=[Mark("<b>here</b>", (5, 6, 3))])]

KIND = Kind(
    name="masks",
    inputs={"reference": Input(Mask()), "prediction": Input(Mask())},
    metrics=[Metric(name="wrong", key="Wrong", higher_is_better=False, measure=wrong)],
    offers=[Viewer(views)],
)
"""


def test_a_plug_in_offers_it(page, tmp_path):
    write_pair(tmp_path)
    (tmp_path / "truth/task.yaml").write_text("task: {kind: masks}\nplugins: [masks.py]")
    (tmp_path / "truth/masks.py").write_text(PLUGIN)
    opened(page, tmp_path)
    assert (places(page), under_cross(page)) == (["<b>here</b>"], [BLUE] * 3)


# Playwright cannot drive Firefox, so the page itself prints the colours that it drew.
FIREFOX_PROBE = """<script>
addEventListener("error", (event) => dump(`\\nDRAWN ${event.message}\\n`));
addEventListener("unhandledrejection", (event) => dump(`\\nDRAWN ${event.reason}\\n`));
const waiting = setInterval(() => {
  if (!document.querySelector('.stage[aria-busy="false"]')) return;
  clearInterval(waiting);
  const { viewer } = document.querySelector(".viewer");
  const colours = () => viewer.panes.map((pane) => {
    const voxel = { x: viewer.at[pane.plane.u] + 0.5, y: viewer.at[pane.plane.v] + 0.5 };
    const { x, y } = viewer.toScreen(pane).transformPoint(voxel);
    return [...pane.canvas.getContext("2d").getImageData(x, y, 1, 1).data.slice(0, 3)];
  });
  const coloured = colours();
  document.querySelector(".overlay").click();
  dump(`\\nDRAWN ${JSON.stringify([coloured, colours()])}\\n`);
}, 50);
</script>"""


@needs_firefox
def test_firefox_draws_the_same(page, tmp_path):
    write_pair(tmp_path)
    save(tmp_path / "truth/images/a.nii", 300 * FALSE.astype(np.int16), RAS)
    opened(page, tmp_path)
    probed = tmp_path / "probed.html"
    probed.write_text(
        (tmp_path / "out/report.html").read_text("utf-8").replace("<head>", f"<head>{FIREFOX_PROBE}"), "utf-8"
    )
    (tmp_path / "user.js").write_text(
        "".join(f'user_pref("{name}", {json.dumps(value)});\n' for name, value in _FIREFOX_SETTINGS.items())
    )
    line = ["timeout", "120", FIREFOX, "--headless", "--no-remote", "--profile", tmp_path, probed.as_uri()]
    with subprocess.Popen(line, env=os.environ | {"HOME": str(tmp_path)}, stdout=subprocess.PIPE, text=True) as firefox:
        drawn = next((text for text in firefox.stdout if text.startswith("DRAWN ")), "")
        firefox.terminate()
    assert drawn.startswith("DRAWN ["), drawn
    assert np.allclose(json.loads(drawn.removeprefix("DRAWN ")), [under_cross(page), [WHITE] * 3], atol=3)
