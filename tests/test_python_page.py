"""docs/python.md, run as it is written."""

import re

import scanjudge
from support import ROOT

PAGE = (ROOT / "docs/python.md").read_text()


def test_the_examples_print_what_they_say(capsys):
    code = "".join(re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^ *print.*  # (.*)$", code, re.MULTILINE)


def test_every_public_name_is_on_the_page():
    names = {*scanjudge.__all__, *scanjudge.metrics.__all__, *scanjudge.inference.__all__} - {"__version__", "Report"}
    assert [name for name in sorted(names) if not re.search(rf"[`.]{name}[`( ]", PAGE)] == []
