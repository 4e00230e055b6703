#!/usr/bin/env bash
# Builds the layers that all test images share. Built by two workers at once, they would exist twice, and so would torch's.
set -euo pipefail
cd "$(dirname "$0")/.."
engine=$(scripts/engine.sh)
build=("$engine" build --quiet --platform linux/amd64 --target cpu-libraries)
[[ $engine != *podman* ]] || build+=(--format docker)
"${build[@]}" ${BASE_IMAGE:+--build-arg "BASE_IMAGE=$BASE_IMAGE"} . >/dev/null
