#!/usr/bin/env bash
# Prints the container engine that really answers: $ENGINE, docker or podman. A client alone does not count.
for engine in ${ENGINE:-docker podman}; do
  if "$engine" info >/dev/null 2>&1; then
    echo "$engine"
    exit 0
  fi
done
exit 1
