#!/usr/bin/env bash
# Set up if need be, then run the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/install-system.sh test
scripts/install.sh test
# Hydra's Optuna sweeper pins an Optuna that `rlrun tune` cannot use, so its test gets both apart.
[ -d .venv/hydra-optuna ] || .venv/bin/pip install --quiet --no-deps --target .venv/hydra-optuna \
  hydra-optuna-sweeper==1.3.0 optuna==2.10.1 cmaes==0.12.0
exec .venv/bin/python -m pytest -q -n 2 --dist worksteal "$@"
