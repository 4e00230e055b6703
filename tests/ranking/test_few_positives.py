"""A ranking on AUROC claims no more than its positive cases can show."""

import pytest
from scipy import stats

import scanjudge
from support import write_task


def table(header, values):
    return "\n".join([f"case,{header}", *(f"c{n:03},{value}" for n, value in enumerate(values))])


def ranked(tmp_path, labels, sites=None, **options):
    truth = write_task(tmp_path / "truth", "classification", {"id": "t"})
    (truth / "labels.csv").write_text(table("label", labels))
    if sites:
        (truth / "groups.csv").write_text(table("site", sites))
    for name, of_positives in (("flawless", 0.9), ("blind", 0.1)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "predictions.csv").write_text(
            table("probability", [of_positives if y else 0.1 for y in labels])
        )
        scanjudge.evaluate(tmp_path / name, truth, output=tmp_path / "results" / name, workers=1)
    return scanjudge.rank((tmp_path / "results").iterdir(), "AUROC", **options)


@pytest.mark.parametrize("positives", [1, 2])
def test_two_positives_give_no_interval_and_no_sure_rank(positives, tmp_path):
    first = ranked(tmp_path, [1] * positives + [0] * 40)["entries"][0]
    assert (first["metrics"]["AUROC"]["interval"], first["rank_interval"], first["chance_first"]) == (None, None, None)


def test_a_flawless_auroc_is_about_as_unsure_as_a_flawless_recall(tmp_path):
    first = ranked(tmp_path, [1] * 3 + [0] * 100)["entries"][0]
    exact = stats.binomtest(3, 3).proportion_ci()
    assert first["metrics"]["AUROC"]["interval"] == pytest.approx(list(exact), abs=0.03)


def test_a_ranking_within_groups_names_those_that_do_not_count(tmp_path):
    ranking = ranked(tmp_path, [1, 0] * 3 + [1] * 4 + [0] * 5, "A" * 6 + "B" * 4 + "C" * 5, within="site")
    notice = "Within site, 9 of 15 cases do not count for AUROC: some entry has no such score in B, C."
    assert notice in ranking["notices"]
