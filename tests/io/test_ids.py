import pytest

from scanjudge.io.ids import UNKNOWN, Ids, case_id


@pytest.mark.parametrize(
    ("cases", "text", "expected"),
    [
        (["c1", "c2"], "c1.JPG", "c1"),
        (["c1.png", "c2.png"], "c1.nii.gz", "c1.png"),
        (["1.2.840", "1.2"], "1.2.840.dcm", "1.2.840"),
        (["caf\u00e9 1"], "\ufeffcafe\u0301\u00a0 1 ", "caf\u00e9 1"),
        (["a", "A", "b"], "A.png", "A"),
        (["ab", "AB"], "Ab", None),
        (["c1.png", "c1.jpg"], "c1", None),
        (["7"], "007", None),
        (["c1", "c2"], "D:\\data\\C1.png", "c1"),
        (["images/c1.png", "images/c2.png"], "/elsewhere/c1.jpg", "images/c1.png"),
        (["p1/study1", "p2/study1"], "valid/p2/study1", "p2/study1"),
        (["p1/study1", "p2/study1"], "study1", None),
        (["p1/study1", "p2/study2"], "study2", "p2/study2"),
        (["p1/study1", "p2/study2"], "p3/study1", None),
    ],
)
def test_an_id_finds_the_one_case_that_it_fits(cases, text, expected):
    assert Ids(cases).find(text) == expected


@pytest.mark.parametrize(
    ("cases", "texts", "expected"),
    [
        (["c-1_label", "c-2_label"], ["c-2_detection_map", "c-1_detection_map"], [1, 0]),
        (["a_1", "a_2", "b_1"], ["pred_a_1", "pred_a_2"], [0, 1]),
        (["c1", "c2"], ["c1", "c2_gt"], [0, UNKNOWN]),
        (["a_visit1", "b_visit1"], ["a_visit2", "b_visit2"], [UNKNOWN, UNKNOWN]),
    ],
)
def test_what_a_whole_side_shares_is_no_part_of_the_id(cases, texts, expected):
    assert Ids(cases).places(texts) == expected


def test_an_id_keeps_its_folders_and_letter_case():
    assert case_id(" P1\\Study.1.seg.nrrd") == "P1/Study.1"
