#!/usr/bin/env bash
# Install rlrun in .venv at its tested versions, unless that is done. Usage: install.sh [EXTRAS]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
venv=$root/.venv
stamp=$venv/installed-${1:-base}-$(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum | cut -d' ' -f1)
[ -e "$stamp" ] && exit 0

if [ ! -x "$venv/bin/pip" ]; then
  suits='import sys; sys.exit(sys.version_info[:2] not in ((3, 11), (3, 12)))'
  for python in python3 python3.11 python3.12 none; do
    "$python" -c "$suits" 2>/dev/null && break
  done
  [ "$python" != none ] || { echo "rlrun needs Python 3.11 or 3.12 on the PATH." >&2; exit 2; }
  "$python" -m venv "$venv"
fi
echo "Installing rlrun in $venv. This takes a few minutes, once."
"$venv/bin/pip" install --quiet -c "$root/constraints.txt" -e "$root${1:+[$1]}"
touch "$stamp"
