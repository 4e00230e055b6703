#!/usr/bin/env bash
# Builds the manual as a site in build/site. Any warning, such as a broken link or a page that
# docs/site/navigation.txt lacks, is an error. It needs requirements-dev.txt, in .venv or in the Python that PYTHON names.
set -euo pipefail
cd "$(dirname "$0")/.."

# The pages keep their places, so that a link works both in the repository and on the site.
pages=build/site-pages
rm -rf "$pages" build/site
mkdir -p "$pages"
cp -R docs CHANGELOG.md LICENSE NOTICE "$pages"
cat README.md docs/site/navigation.txt >"$pages/index.md"

"${PYTHON:-.venv/bin/python}" -m sphinx --quiet --fail-on-warning --conf-dir docs/site --doctree-dir "$pages/.doctrees" "$pages" build/site
echo "Open build/site/index.html"
