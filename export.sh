#!/usr/bin/env bash
# Builds the image and writes what the platform needs to dist/. Run it, or source it to have
# SCANJUDGE_IMAGE and SCANJUDGE_ARCHIVE exported. See scripts/export.sh for the options.
#
# The work happens in a child process, so that sourcing this file changes no shell option, trap or folder.
if _scanjudge_made=$(bash "$(dirname "${BASH_SOURCE:-$0}")/scripts/export.sh" "$@") && [ -n "$_scanjudge_made" ]; then
  export SCANJUDGE_IMAGE="${_scanjudge_made%% *}" SCANJUDGE_ARCHIVE="${_scanjudge_made#* }"
  unset _scanjudge_made
  printf 'SCANJUDGE_IMAGE=%s\nSCANJUDGE_ARCHIVE=%s\n' "$SCANJUDGE_IMAGE" "$SCANJUDGE_ARCHIVE"
else
  unset _scanjudge_made SCANJUDGE_IMAGE SCANJUDGE_ARCHIVE
  case "${1:-}" in -h | --help) ;; *) false ;; esac
fi
