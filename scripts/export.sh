#!/usr/bin/env bash
# The work behind ./export.sh. Its stdout is the image's name, a space and the archive's path; with --check, nothing.
set -euo pipefail
exec 3>&1 1>&2

usage() {
  cat <<'USAGE'
Usage: ./export.sh [--check] [--platform NAME] [--device DEVICE] [--ground-truth WHAT] [--output DIR] [--tag IMAGE]

  --check         write no archive: build the image, and have it score the references as the platform would run it
  --platform      files (default), grand-challenge-algorithm, forithmus or codabench
  --device        cuda (default), or cpu for a much smaller image that runs its networks without torch
  --ground-truth  what the image keeps: all, features (prepared features instead of scans) or
                  settings (task files only). Default: settings for forithmus and codabench, else all
  --output        where the files go; default dist/
  --tag           the image's name; default scanjudge

ENGINE chooses docker or podman, and BASE_IMAGE another base image.
USAGE
  exit "$1"
}

root=$(cd "$(dirname "$0")/.." && pwd)
platform=${SCANJUDGE_PLATFORM:-files} device=cuda keep='' output=$root/dist image=scanjudge action=write_archives
while [[ $# -gt 0 ]]; do
  [[ $1 != --*=* ]] || set -- "${1%%=*}" "${1#*=}" "${@:2}"
  case $1 in
    -h | --help) usage 0 ;;
    --check) action=check_image && shift && continue ;;
  esac
  [[ $# -ge 2 ]] || usage 2
  case $1 in
    --platform) platform=$2 ;;
    --device) device=$2 ;;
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
[[ $device == cuda || $device == cpu ]] || usage 2
engine=$("$root/scripts/engine.sh") || { echo "Neither docker nor podman answers. Start one, then export again."; exit 1; }

# The stage that has the whole ground truth, the image without torch for comparison, and the check's folders.
prepared=scanjudge-prepared-$$ smaller=scanjudge-cpu-$$ folders=scanjudge-check-$$ scratch=''
clean_up() {
  [[ -z $scratch ]] || rm -rf "$scratch"
  "$engine" rm --force --volumes "$folders" >/dev/null 2>&1 || true
  "$engine" rmi --no-prune "$prepared" "$smaller" >/dev/null 2>&1 || true
}
trap clean_up EXIT

build=("$engine" build --platform linux/amd64 --build-arg "PLATFORM=$platform" --build-arg "GROUND_TRUTH=$keep")
[[ $platform != codabench ]] || build+=(--build-arg RUN_AS=0:0)
[[ -z ${BASE_IMAGE:-} ]] || build+=(--build-arg "BASE_IMAGE=$BASE_IMAGE")
save=("$engine" save)
progress=(--progress=plain) # BuildKit would fold away what `prepare` says
[[ $engine != *podman* ]] || { build+=(--format docker) && save+=(--format docker-archive) && progress=(); }
start=("$engine" run --platform linux/amd64 --network none)
run=("${start[@]}" --rm --log-driver none)

step() { "${run[@]}" --entrypoint python "$prepared" -m scanjudge.organiser.image "$@"; }
shipped_file() { "${run[@]}" --entrypoint cat "$image" "/opt/app/$1"; }
compressed() { "${save[@]}" "$1" | "$(command -v pigz || echo gzip)" -1; }
# `prepare` has nothing left to do, but fails if a network was not exported and so still needs torch.
works_without_torch() { "${run[@]}" "$1" prepare; }
# The step fails on a binding limit and prints any other. What the engine itself says goes to stderr.
is_too_large() {
  local exceeded
  ! exceeded=$(step size "$platform" "$1" 2>/dev/null) || [[ -n $exceeded ]]
}

check_image() {
  local volumes=() places place
  places=$(step places "$platform")
  for place in $places; do volumes+=(--volume "$place"); done
  "${start[@]}" --name "$folders" "${volumes[@]}" --entrypoint python "$prepared" \
    -m scanjudge.organiser.image rehearse /opt/app/ground-truth "$keep" "$platform"
  run+=(--volumes-from "$folders")
  "${run[@]}" --cap-drop ALL --read-only --tmpfs /tmp:mode=1777 --memory 7g "$image"
  step judge /opt/app/ground-truth "$platform"
}

write_archives() {
  local contents name=scanjudge-$platform uploads upload size cpu_size='' file
  mkdir -p "$output"
  output=$(cd "$output" && pwd)
  scratch=$(mktemp -d "$output/.export.XXXXXX")
  contents=$(shipped_file contents.txt)
  [[ $contents != EXAMPLE* ]] || name=scanjudge-example-$platform

  shipped_file leaderboard.csv >"$scratch/$name-leaderboard.csv"
  uploads=$(step uploads "$platform")
  for upload in $uploads; do
    step pack /opt/app/ground-truth "$platform" "$upload" >"$scratch/$name-$upload"
  done
  echo "Saving the image; with torch this takes some minutes."
  compressed "$image" >"$scratch/$name.tar.gz"

  size=$(wc -c <"$scratch/$name.tar.gz")
  if [[ $contents == *"with torch"* ]] && is_too_large "$size"; then
    echo "Measuring the image without torch."
    if "${build[@]}" --quiet --build-arg DEVICE=cpu --tag "$smaller" "$root" && works_without_torch "$smaller"; then
      cpu_size=$(compressed "$smaller" | wc -c)
    else
      echo "That image does not work, for the reason above. The one with torch is unaffected."
    fi
  fi
  printf '\n%s\n' "$contents"
  step size "$platform" "$size" ${cpu_size:+"$cpu_size"}
  [[ $keep == settings ]] || echo "This image holds the ground truth, so keep it private. For a public one, use --ground-truth settings."

  for file in "$scratch"/*; do
    mv -f "$file" "$output/"
    echo "wrote $output/${file##*/}"
  done
  echo "$image $output/$name.tar.gz" >&3
}

"${build[@]}" ${progress[@]+"${progress[@]}"} --build-arg "DEVICE=$device" --tag "$image" "$root"
"${build[@]}" --quiet --target prepared --tag "$prepared" "$root" >/dev/null
[[ $device != cpu ]] || works_without_torch "$image"
"$action"
