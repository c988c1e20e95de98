#!/usr/bin/env bash
# Set up if need be, then train. Arguments go to `rlrun train`.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
"$root/scripts/install.sh"
exec "$root/.venv/bin/python" -m rlrun train "$@"
