"""Records each kind's and bundle's scores on the seeded samples, for tests/contract/test_recorded_scores.py.

    OPENBLAS_CORETYPE=Haswell python scripts/record_scores.py

Run it only for a change that is meant to move a score, and say in CHANGELOG.md which. The variable gives MS-SSIM's
float32 products the same rounding on every x86-64 processor.
"""

import hashlib
import json
import re
import sys
import tempfile
from pathlib import Path

from scanjudge.testing import Trial
from scanjudge.testing.trial import LAZY
from scanjudge.testing.variants import incomplete

TESTS = Path(__file__).parent.parent / "tests"
RECORD = TESTS / "data" / "recorded_scores.json"
# These had neither groups nor worst values when the scores were first recorded.
PLAIN_KINDS = ("ct_generation", "medmnist_c")


def groups_table(trial):
    """Two centres. The cases are named in the references' paths, or in their tables, or are the rows of an array."""
    text = b" ".join(data if name.endswith(".csv") else name.encode() for name, data in trial.references.items())
    cases = sorted(set(re.findall(r"case_\d+", text.decode())))
    cases = cases or sorted(trial.score(trial.entry).cases.values)
    return "".join(["case,centre\n", *(f"{case},{'AB'[n % 2]}\n" for n, case in enumerate(cases))]).encode()


def per_case(scored):
    """A list for each metric, by case and then by part, in the order of their names."""
    cells = [parts[part] for _, parts in sorted(scored.cases.values.items()) for part in sorted(parts)]
    metrics = sorted({metric for cell in cells for metric in cell})
    return {metric: [cell.get(metric) for cell in cells] for metric in metrics}


def record(task, scratch):
    """One flat object: a line for the scores of each run and group, and for each metric's values by case."""
    trial = Trial(task, scratch)
    is_plain = task.kind in PLAIN_KINDS
    groups = {} if is_plain else {"groups.csv": groups_table(trial)}
    fair = trial.score(trial.entry, trial.ground_truth(groups | trial.references, trial.spec))
    runs = {"fair": fair, "lazy": trial.score(trial.entry_of(LAZY))}
    is_one_array = any(name.endswith(".npy") for name in trial.entry)  # which cannot lack a case
    if not (is_plain or is_one_array) and trial.most_lenient == "worst":
        *_, (_, without_a_case) = incomplete(trial.entry)
        runs["failed"] = trial.score(without_a_case, on_missing="worst")
    keys = sorted({key for scored in runs.values() for key in scored.scores})
    digests = json.dumps(fair.provenance.references, sort_keys=True).encode()
    lines = {"keys": keys, "references": hashlib.sha256(digests).hexdigest()}
    scores = {run: scored.scores for run, scored in runs.items()}
    scores |= {f"group {group.name}": group.scores for group in fair.groups}
    lines |= {f"scores: {name}": [values.get(key) for key in keys] for name, values in scores.items()}
    return lines | {f"cases: {metric}": values for metric, values in per_case(fair).items()}


def as_text(records):
    """A line for each list, with the 13 digits that a comparison to 1e-9 needs."""
    shortened = json.loads(json.dumps(records), parse_float=lambda text: float(f"{float(text):.13g}"))
    return json.dumps(shortened, separators=(",", ":")).replace('],"', '],\n"').replace('},"', '},\n"') + "\n"


def main():
    sys.path.insert(0, str(TESTS / "contract"))
    from sample_tasks import TASKS

    with tempfile.TemporaryDirectory() as scratch:
        RECORD.write_text(as_text({task.name: record(task, Path(scratch)) for task in TASKS}), encoding="utf-8")


if __name__ == "__main__":
    main()
