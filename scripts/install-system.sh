#!/usr/bin/env bash
# Install what pip cannot: OpenGL for MuJoCo's rendering, a compiler, and `ip` for the Ray tests.
set -euo pipefail
packages=(libegl1 libgl1 libgl1-mesa-dri g++ iproute2)
if ! command -v apt-get >/dev/null; then
  echo "Without apt, install the equivalents of these yourself: ${packages[*]}" >&2
elif ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
  sudo=$([ "$(id -u)" = 0 ] || echo sudo)
  $sudo apt-get update -qq
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${packages[@]}"
fi
