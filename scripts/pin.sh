#!/usr/bin/env bash
# Rewrites requirements*.txt from pyproject.toml: every package, direct or not, for every system. Needs uv.
# Versions already pinned stay. Arguments go to uv, for example: scripts/pin.sh --upgrade-package numpy
set -euo pipefail
cd "$(dirname "$0")/.."
command -v uv >/dev/null || { echo "This needs uv: pip install uv" >&2; exit 1; }

pin() {
  uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --no-annotate \
    --custom-compile-command scripts/pin.sh --output-file "$@"
}

# The widest set is resolved first and the others follow it, so that all four agree on every version.
pin requirements-dev.txt --all-extras --group dev "$@"
pin requirements-ct.txt --constraint requirements-dev.txt --extra ct
pin requirements-cpu.txt --constraint requirements-dev.txt --extra cpu
pin requirements.txt --constraint requirements-dev.txt
