#!/usr/bin/env bash
# Set up if need be, then run the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/install-system.sh
scripts/install.sh test
exec .venv/bin/python -m pytest -q -n 2 --dist worksteal "$@"
