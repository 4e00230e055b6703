#!/usr/bin/env bash
# Makes .venv hold the given requirements file and the package. Does nothing when it already does.
set -euo pipefail
cd "$(dirname "$0")/.."
requirements=$1
stamp=.venv/installed-${requirements%.txt}
wanted=$( (pwd && cat requirements*.txt pyproject.toml) | cksum)
[[ -f $stamp && $(<"$stamp") == "$wanted" ]] && exit 0

if [[ ! -x .venv/bin/pip ]]; then
  python=
  for candidate in ${PYTHON:-python3 python3.11 python3.12 python3.13 python}; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      python=$candidate
      break
    fi
  done
  [[ -n $python ]] || { echo "scanjudge needs Python 3.11 or newer. Install it, or name it in PYTHON." >&2; exit 1; }
  "$python" -m venv .venv
fi
echo "Installing $requirements into .venv. With torch that is about 6 GB, once." >&2
log=.venv/install.log
if ! { .venv/bin/pip install -r "$requirements" && .venv/bin/pip install --no-deps --editable .; } >"$log" 2>&1; then
  tail -n 30 "$log" >&2
  exit 1
fi
echo "$wanted" >"$stamp"
