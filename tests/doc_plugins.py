"""The plug-ins of docs/plugins.md, as they are written there."""

import re

from support import ROOT

SOURCES = {
    block.split()[1]: block
    for block in re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL | re.MULTILINE)
}


def add_plugin(truth, name, source=None):
    """Writes the file into a task's folder, and lists it in task.yaml."""
    (truth / name).write_text(SOURCES[name] if source is None else source)
    with (truth / "task.yaml").open("a") as file:
        file.write(f"\nplugins: [{name}]\n")
    return truth
