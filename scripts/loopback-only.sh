#!/usr/bin/env bash
# Run a command in a new network namespace that has loopback alone, as for Ray's tests.
set -euo pipefail
as_root=$([ "$(id -u)" = 0 ] || echo --map-root-user)
exec unshare --net $as_root sh -c 'ip link set lo up && exec "$@"' sh "$@"
