#!/usr/bin/env bash
# Installs jaxrl into a new environment outside the checkout, and runs the main job, a resume, the maze
# and a report there. It installs a wheel built from this checkout, or what is named: git+file://$PWD
# With --lower-bounds, each dependency gets the oldest version that pyproject.toml allows.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv venv
touch pins.txt
if [ "${1:-}" = --lower-bounds ]; then
    shift
    venv/bin/python - "$checkout/pyproject.toml" >pins.txt <<'END'
import pathlib, sys, tomllib
for line in tomllib.loads(pathlib.Path(sys.argv[1]).read_text())["project"]["dependencies"]:
    print(line.partition(",")[0].replace(">=", "=="))
END
fi
if [ $# = 0 ]; then
    venv/bin/pip wheel -q --no-deps --wheel-dir wheels "$checkout"
    set -- wheels/*.whl
fi
venv/bin/pip install -q --no-compile -r pins.txt "$1"

export XDG_CACHE_HOME=$scratch/cache
unset PYTHONDONTWRITEBYTECODE
venv/bin/jaxrl train --out main

resumed=(venv/bin/jaxrl train dqn --num-seeds 32 --out "resumed[1]" --checkpoint-seconds 0.2)
"${resumed[@]}" &
while kill -0 $! && [ ! -e "resumed[1]/checkpoints/checkpoint-1/files.json" ]; do sleep 0.05; done
kill $!
wait $! || [ $? = 143 ]
[ ! -e "resumed[1]/summary.json" ]
PYTHONWARNINGS=error::UserWarning:jaxrl.runs.storage.checkpoints "${resumed[@]}"

venv/bin/jaxrl train q-learning --env Maze --num-seeds 8 --out maze
venv/bin/jaxrl solve maze
venv/bin/jaxrl render maze
venv/bin/jaxrl report main maze
venv/bin/python - <<'END'
import jaxrl
for run, share in ("main", 0.95), ("resumed[1]", 0.75), ("maze", 1):
    assert jaxrl.load(run).solved.mean() >= share, run
END
grep -q "Values and policy" report.html
