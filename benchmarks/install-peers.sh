#!/usr/bin/env bash
# Set up all the peers. All but SB3 and SBX get environments of their own, under $RLRUN_PEERS.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
peers=${RLRUN_PEERS:-$root/.venv/peers}
"$root/scripts/install-system.sh"
"$root/scripts/install.sh" bench,atari,export,robots

install() {
  "$root/.venv/bin/python" -m venv "$peers/$1"
  "$peers/$1/bin/pip" install --quiet -c "$root/constraints.txt" "${@:2}"
}
# RLtools is built against Python's headers, and is timed with the faster of two BLAS libraries.
install rltools 'rltools[mkl]==2.2.1' scipy-openblas32 'gymnasium[mujoco]'
install rejax rejax==0.1.3 gymnax==0.0.9  # It crashes with gymnax 1.
# d3rlpy pins gymnasium 1.0, and so gets no constraints but torch's.
"$root/.venv/bin/python" -m venv "$peers/d3rlpy"
"$peers/d3rlpy/bin/pip" install --quiet "$(grep ^torch== "$root/constraints.txt")" d3rlpy==2.8.1 'minari[hdf5]==0.5.4' pillow
"$root/benchmarks/peers/install-pufferlib.sh" "$peers/pufferlib"
# rsl_rl plays rlrun's own environment, so it runs on rlrun's packages and only lies apart.
"$root/.venv/bin/pip" install --quiet --no-deps --upgrade --target "$peers/rsl_rl" \
  rsl-rl-lib==6.1.0 GitPython gitdb smmap
