#!/usr/bin/env bash
# The work behind ./export.sh. Its stdout is the image's name, a space and the archive's path.
set -euo pipefail
exec 3>&1 1>&2

usage() {
  cat <<'USAGE'
Usage: ./export.sh [--platform NAME] [--ground-truth WHAT] [--output DIR] [--tag IMAGE]

  --platform      files (default), grand-challenge-algorithm, forithmus or codabench
  --ground-truth  what the image keeps: all, features (prepared features instead of CT scans) or
                  settings (task files only). Default: settings for forithmus and codabench, else all
  --output        where the files go; default dist/
  --tag           the image's name; default scanjudge

ENGINE chooses docker or podman, and BASE_IMAGE another base image.
USAGE
  exit "$1"
}

root=$(cd "$(dirname "$0")/.." && pwd)
platform=${SCANJUDGE_PLATFORM:-files} keep='' output=$root/dist image=scanjudge
while [[ $# -gt 0 ]]; do
  [[ $1 != --*=* ]] || set -- "${1%%=*}" "${1#*=}" "${@:2}"
  [[ $1 != -h && $1 != --help ]] || usage 0
  [[ $# -ge 2 ]] || usage 2
  case $1 in
    --platform) platform=$2 ;;
    --ground-truth) keep=$2 ;;
    --output) output=$2 ;;
    --tag) image=$2 ;;
    *) usage 2 ;;
  esac
  shift 2
done
case $platform in
  files | grand-challenge-algorithm) keep=${keep:-all} ;;
  forithmus | codabench) keep=${keep:-settings} ;;
  *) usage 2 ;;
esac
[[ $keep == all || $keep == features || $keep == settings ]] || usage 2
engine=$("$root/scripts/engine.sh") || { echo "Neither docker nor podman answers. Start one, then export again."; exit 1; }

mkdir -p "$output"
output=$(cd "$output" && pwd)
scratch=$(mktemp -d "$output/.export.XXXXXX")
with_scans=scanjudge-prepared-$$
trap 'rm -rf "$scratch"; "$engine" rmi --no-prune "$with_scans" >/dev/null 2>&1 || true' EXIT

build=("$engine" build --platform linux/amd64 --build-arg "PLATFORM=$platform" --build-arg "GROUND_TRUTH=$keep")
[[ -z ${BASE_IMAGE:-} ]] || build+=(--build-arg "BASE_IMAGE=$BASE_IMAGE")
save=("$engine" save)
[[ $engine != *podman* ]] || { build+=(--format docker) && save+=(--format docker-archive); }
"${build[@]}" --tag "$image" "$root"
"${build[@]}" --quiet --target prepared --tag "$with_scans" "$root" >/dev/null

inside() { "$engine" run --rm --network none --log-driver none --entrypoint "$2" "$1" "${@:3}"; }
pack() { inside "$with_scans" python -m scanjudge.organiser.image pack /opt/app/ground-truth "$1" >"$scratch/$name-$2"; }

contents=$(inside "$image" cat /opt/app/contents.txt)
name=scanjudge-$platform
[[ $contents != EXAMPLE* ]] || name=scanjudge-example-$platform
inside "$image" cat /opt/app/leaderboard.csv >"$scratch/$name-leaderboard.csv"
if [[ $platform == codabench ]]; then
  pack zip reference-data.zip
  pack program scoring-program.zip
else
  pack tar ground-truth.tar.gz
fi
echo "Saving the image; with torch this takes some minutes."
"${save[@]}" "$image" | "$(command -v pigz || echo gzip)" -1 >"$scratch/$name.tar.gz"
if (($(wc -c <"$scratch/$name.tar.gz") > 10 * 1024 ** 3)); then
  echo "The archive is over Grand Challenge's 10 GiB. Use --ground-truth features or settings."
  [[ $platform == forithmus || $platform == codabench ]] || exit 1
fi

printf '\n%s\n' "$contents"
for file in "$scratch"/*; do
  mv -f "$file" "$output/"
  echo "wrote $output/${file##*/}"
done
echo "$image $output/$name.tar.gz" >&3
