#!/usr/bin/env bash
# Makes .venv hold the given requirements file and the package. Does nothing when it already does.
set -euo pipefail
cd "$(dirname "$0")/.."
requirements=$1
stamp=.venv/installed-${requirements%.txt}
wanted=$( (pwd && cat requirements*.txt pyproject.toml) | cksum)
[[ -f $stamp && $(<"$stamp") == "$wanted" && -x .venv/bin/python ]] && exit 0

# The pinned libraries have wheels for these versions only, and not all of them for a free-threaded build.
suits() {
  "$1" -c "import $2, sys, sysconfig
sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 14) or bool(sysconfig.get_config_var('Py_GIL_DISABLED')))" 2>/dev/null
}

if ! suits .venv/bin/python pip; then
  python=
  if [[ -n ${PYTHON:-} ]]; then candidates=("$PYTHON"); else candidates=(python3 python3.{11,12,13,14} python); fi
  for candidate in "${candidates[@]}"; do
    if suits "$candidate" ensurepip; then
      python=$candidate
      break
    fi
  done
  if [[ -z $python ]]; then
    echo "scanjudge needs Python 3.11 to 3.14 with its venv module (on Debian and Ubuntu, the package python3-venv)." >&2
    echo "Tried: ${candidates[*]}. Install one, or name it in PYTHON." >&2
    exit 1
  fi
  trap 'rm -rf .venv' EXIT # until the first install has succeeded
  rm -rf .venv
  "$python" -m venv .venv
fi

if grep -q '^torch==' "$requirements"; then size="With torch that is about 6 GB"; else size="That is about 1 GB"; fi
echo "Installing $requirements into .venv. $size, once." >&2
log=.venv/install.log
pip=(.venv/bin/python -m pip install)
if ! { "${pip[@]}" -r "$requirements" && "${pip[@]}" --no-deps --editable .; } >"$log" 2>&1; then
  tail -n 30 "$log" >&2
  exit 1
fi
echo "$wanted" >"$stamp"
trap - EXIT
