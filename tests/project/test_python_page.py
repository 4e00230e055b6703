"""docs/python.md, run as it is written."""

import inspect
import re
import subprocess
import sys

import pytest
import typer

import scanjudge
from scanjudge.cli.commands import app
from support import ROOT

PAGE = (ROOT / "docs/python.md").read_text()
COMMANDS = {
    name: [flag for option in command.params for flag in (*option.opts, *option.secondary_opts)]
    for name, command in typer.main.get_command(app).commands.items()
}


def test_the_examples_print_what_they_say(capsys):
    code = "".join(re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^ *print.*  # (.*)$", code, re.MULTILINE)


def test_every_public_name_is_on_the_page():
    names = {*scanjudge.__all__, *scanjudge.metrics.__all__, *scanjudge.inference.__all__} - {"__version__"}
    assert [name for name in sorted(names) if not re.search(rf"[`.]{name}[`( ]", PAGE)] == []


@pytest.mark.parametrize("command", sorted(COMMANDS.keys() - {"demo", "benchmarks"}))
def test_every_option_is_a_keyword_of_the_commands_function(command):
    function = scanjudge.corrupt_datasets if command == "corrupt" else getattr(scanjudge, command)
    keywords = inspect.signature(function).parameters.keys()
    if command == "compare":  # it hands the rest on
        keywords |= inspect.signature(scanjudge.evaluate).parameters.keys()
    options = [flag[2:].replace("-", "_") for flag in COMMANDS[command] if re.match("--(?!no-)", flag)]
    assert {"limits" if name.startswith("max_") else name for name in options} - keywords == set()


def test_nothing_is_printed():
    code = "import scanjudge.example as e, scanjudge as s; assert s.evaluate(e.SUBMISSION / 'brain', e.GROUND_TRUTH, "
    code += "kinds='segmentation', workers=1).notices"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
