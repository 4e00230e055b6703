#!/usr/bin/env bash
# Sets up .venv and scores the example, or passes its arguments to scanjudge.
# torch is installed only once a task needs it, as the example does. NO_TORCH=1 forbids that.
set -euo pipefail
root=$(cd "$(dirname "$0")" && pwd)
[[ $# -gt 0 ]] || set -- demo

# When scanjudge lacks an extra, it starts SCANJUDGE_LAUNCHER again with the extra's name in SCANJUDGE_EXTRA.
extra=${SCANJUDGE_EXTRA:-}
unset SCANJUDGE_EXTRA SCANJUDGE_LAUNCHER
if [[ -z ${NO_TORCH:-} && -z $extra ]]; then
  if [[ $1 == demo ]]; then extra=ct; else export SCANJUDGE_LAUNCHER=$root/run.sh; fi
fi

"$root/scripts/setup.sh" "requirements${extra:+-$extra}.txt"
exec "$root/.venv/bin/scanjudge" "$@"
