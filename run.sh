#!/usr/bin/env bash
# Sets up .venv and scores the example, or passes its arguments to scanjudge.
# With NO_TORCH=1 it installs segmentation and MedMNIST-C only.
set -euo pipefail
root=$(cd "$(dirname "$0")" && pwd)
requirements="requirements-ct.txt"
[[ -z ${NO_TORCH:-} ]] || requirements="requirements.txt"
"$root/scripts/setup.sh" "$requirements"
[[ $# -gt 0 ]] || set -- demo
exec "$root/.venv/bin/scanjudge" "$@"
