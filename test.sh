#!/usr/bin/env bash
# Sets up .venv and runs the tests, then builds and tests the image if docker or podman answers.
#   --container    a missing engine is a failure
#   anything else  goes to pytest, and the image is left out; for example: ./test.sh -m slow
# To check the image of your own challenge, run ./export.sh --check instead.
set -euo pipefail
cd "$(dirname "$0")"
required=
if [[ ${1:-} == --container ]]; then
  required=1
  shift
fi
engine=$(scripts/engine.sh || true)
if [[ -n $required && -z $engine ]]; then
  echo "FAILED: --container was given, but neither docker nor podman answers." >&2
  exit 1
fi
export ENGINE=$engine
unset PYTHONDONTWRITEBYTECODE # or each of the tests' many processes compiles the package again

scripts/setup.sh requirements-dev.txt
if [[ $# -gt 0 ]]; then
  .venv/bin/python -m pytest "$@"
  [[ -n $required ]] || exit 0
else
  OMP_NUM_THREADS=1 .venv/bin/python -m pytest -q --numprocesses 2 --dist loadfile --durations 10
fi

if [[ -n $engine ]]; then
  scripts/build_libraries.sh
  .venv/bin/python -m pytest -q -m "container and not slow" --numprocesses 2 --dist loadgroup --durations 10
else
  echo "SKIPPED: the container tests, because neither docker nor podman answers."
fi
