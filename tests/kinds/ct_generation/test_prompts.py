import json

import openpyxl
import pytest

from scanjudge import ChallengeError
from scanjudge.kinds.ct_generation.prompts import find_prompts, match_prompts, read_prompts
from scanjudge.kinds.ct_generation.spec import CtSpec

PROMPTS = {"a.1": 'Nodule, 9 mm; "solid".', "b": "Épanchement\npleural."}
QUOTED = {case: '"' + text.replace('"', '""') + '"' for case, text in PROMPTS.items()}


def table(separator=",", header=("case", "prompt"), above="", ending=""):
    return above + "\n".join(
        [separator.join(header), *(case + ending + separator + text for case, text in QUOTED.items())]
    )


FILES = {
    "plain": ("prompts.csv", table().encode()),
    "official columns": ("PROMPTS.CSV", table(header=("Names", "Text_prompts"), ending=".mha").encode("utf-8-sig")),
    "Windows": ("prompts.csv", table(";", (" Case ", "PROMPT"), "sep=;\n").replace("\n", "\r\n").encode("cp1252")),
    "title and empty rows": ("prompts.csv", (table("\t", above="Prompts, 2026\n\n") + "\n\t\n").encode("utf-16")),
    "list": (
        "prompts.json",
        json.dumps([{"input_image_name": f"{c}.nii.gz", "report": t} for c, t in PROMPTS.items()]).encode(),
    ),
    "mapping": ("prompts.json", json.dumps(PROMPTS, ensure_ascii=False).encode("utf-16")),
}


@pytest.mark.parametrize("form", FILES)
def test_forms(form, tmp_path):
    (tmp_path / FILES[form][0]).write_bytes(FILES[form][1])
    assert dict(read_prompts(find_prompts(tmp_path))[0]) == PROMPTS


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [
        ["Test prompts"],
        [],
        ["Text_prompts", "Age", "Names"],
        *([t, 60, f"{c}.mha"] for c, t in PROMPTS.items()),
    ]:
        book.active.append(row)
    book.save(tmp_path / "data_input.xlsx")
    assert dict(read_prompts(find_prompts(tmp_path))[0]) == PROMPTS


@pytest.mark.parametrize(
    ("text", "message"),
    [("case,prompt\na,Nodule, 9 mm", "more cells than the header .row 2"), ("a,b\n1,2", "no columns")],
)
def test_refused_tables(text, message, tmp_path):
    (tmp_path / "prompts.csv").write_text(text)
    with pytest.raises(ChallengeError, match=message):
        read_prompts(tmp_path / "prompts.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("case,report,prompt\na,Long,Short", "each be the prompt .report, prompt"),
        ("id,case,prompt\na,b,One\nb,a,Two", "each name the case .id, case"),
    ],
)
def test_two_columns_that_fit_are_named(text, message, tmp_path):
    (tmp_path / "prompts.csv").write_text(text)
    with pytest.raises(ChallengeError, match=message):
        read_prompts(tmp_path / "prompts.csv", ["a", "b"])


def test_the_column_that_names_the_cases_counts_however_they_are_spelt(tmp_path):
    (tmp_path / "prompts.csv").write_text("name,file,prompt\nAnn,scans\\B.nii.gz,Two\nBo,scans/a.MHA,One")
    entries = read_prompts(tmp_path / "prompts.csv", ["a", "b"])[0]
    assert match_prompts(entries, ["a", "b"], CtSpec().clip) == ({"a": "One", "b": "Two"}, [])


def test_each_protocols_rules_for_repeated_and_absent_rows():
    entries = [("a", "first"), ("A", "last"), ("unknown", "x")]
    for year, expected in (("2025", "first"), ("2026", "last")):
        prompts, notices = match_prompts(entries, ["a", "b"], CtSpec(protocol=f"vlm3d-{year}").clip)
        assert prompts == {"a": expected, "b": ""}
        assert [notice.subject for notice in notices] == ["b"]
    with pytest.raises(ChallengeError, match="two different prompts"):
        match_prompts(entries, ["a"], CtSpec().clip)
    with pytest.raises(ChallengeError, match="1 case without a prompt"):
        match_prompts(entries[:1], ["a", "b"], CtSpec().clip)


@pytest.mark.parametrize("name", ["prompts.csv", "prompts.json"])
@pytest.mark.parametrize(
    ("prompt", "word"),
    [("Sağ akciğerde nodül".encode("cp1254"), "Sað"), ("Un épanchement".encode() + b" \xb5m", "Ã©panchement")],
)
def test_a_guessed_encoding_is_named_with_the_first_word_that_it_affects(name, prompt, word, tmp_path):
    form = b"case,prompt\na,Normal\nb,%s\n" if name.endswith("csv") else b'{"a": "Normal", "b": "%s"}'
    (tmp_path / name).write_bytes(form % prompt)
    (notice,) = read_prompts(tmp_path / name)[1]
    assert str(notice).startswith(f"{name}: text is not UTF-8, so Windows-1252 was assumed (it gives '{word}')")

    (tmp_path / name).write_bytes(form % "Sağ akciğerde nodül".encode())
    assert read_prompts(tmp_path / name) == ([("a", "Normal"), ("b", "Sağ akciğerde nodül")], [])
