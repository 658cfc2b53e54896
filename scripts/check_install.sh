#!/usr/bin/env bash
# Installs jaxrl into a new environment outside the checkout, and runs the main job, a preset and a
# report there. It installs a wheel built from this checkout, or what is named: git+file://$PWD
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv venv
if [ $# = 0 ]; then
    venv/bin/pip wheel -q --no-deps --wheel-dir wheels "$checkout"
    set -- wheels/*.whl
fi
venv/bin/pip install -q --no-compile "$1"

export XDG_CACHE_HOME=$scratch/cache
venv/bin/jaxrl train --out main
venv/bin/jaxrl train q-learning --env Maze --num-seeds 8 --out maze
venv/bin/jaxrl report main maze
venv/bin/python -c 'import jaxrl; assert all(jaxrl.load(r).solved.mean() > 0.9 for r in ("main", "maze"))'
grep -q "Values and policy" report.html
