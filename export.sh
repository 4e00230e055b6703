#!/usr/bin/env bash
# Builds the image and writes what the platform needs to dist/. Run it, or source it to have
# SCANJUDGE_IMAGE and SCANJUDGE_ARCHIVE exported. `./export.sh --help` lists the options.
#
# The work happens in a child process, so that sourcing this file changes no shell option, trap or folder.
unset SCANJUDGE_IMAGE SCANJUDGE_ARCHIVE
if _scanjudge_made=$(bash "$(dirname "${BASH_SOURCE:-$0}")/scripts/export.sh" "$@"); then
  if [ -n "$_scanjudge_made" ]; then # --help and --check make no archive
    export SCANJUDGE_IMAGE="${_scanjudge_made%% *}" SCANJUDGE_ARCHIVE="${_scanjudge_made#* }"
    printf 'SCANJUDGE_IMAGE=%s\nSCANJUDGE_ARCHIVE=%s\n' "$SCANJUDGE_IMAGE" "$SCANJUDGE_ARCHIVE"
  fi
  unset _scanjudge_made
else
  unset _scanjudge_made
  false
fi
