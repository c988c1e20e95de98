#!/usr/bin/env bash
# Install rlrun in .venv at its tested versions, unless that is done. Usage: install.sh [EXTRAS]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
venv=$root/.venv
stamp=$venv/installed-${1:-base}-$(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum | cut -d' ' -f1)
[ -e "$stamp" ] && exit 0

if [ ! -x "$venv/bin/pip" ]; then
  suits='import sys; sys.exit(sys.version_info[:2] not in ((3, 11), (3, 12), (3, 13)))'
  for python in python3 python3.11 python3.12 python3.13 none; do
    "$python" -c "$suits" 2>/dev/null && break
  done
  [ "$python" != none ] || { echo "rlrun needs Python 3.11, 3.12 or 3.13 on the PATH." >&2; exit 2; }
  "$python" -m venv "$venv"
fi
echo "Installing rlrun in $venv. This takes a few minutes, once."
# PyPI's torch for Linux brings 5 GB of CUDA. Without NVIDIA's driver, take PyTorch's CPU build.
if [ "$(uname)" = Linux ] && ! command -v nvidia-smi >/dev/null; then
  "$venv/bin/pip" install --quiet --no-deps --retries 1 --timeout 10 -c "$root/constraints.txt" \
    --index-url "${TORCH_INDEX:-https://download.pytorch.org/whl/cpu}" torch 2>/dev/null ||
    echo "PyTorch's index gave no CPU build, so torch comes from the usual index."
fi
"$venv/bin/pip" install --quiet -c "$root/constraints.txt" -e "$root${1:+[$1]}"
touch "$stamp"
