#!/usr/bin/env bash
# Install what pip cannot: OpenGL for MuJoCo's rendering, and a compiler. Usage: install-system.sh [test]
set -euo pipefail
packages=(libegl1 libgl1 libgl1-mesa-dri g++)
if [ "${1:-}" = test ]; then  # `ip` for Ray's network namespace, a browser, and other compilers and processors.
  packages+=(iproute2 clang chromium)
  [ "$(uname -m)" != x86_64 ] || packages+=(g++-aarch64-linux-gnu qemu-user)
fi
if ! command -v apt-get >/dev/null; then
  echo "Without apt, install the equivalents of these yourself: ${packages[*]}" >&2
elif ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
  sudo=$([ "$(id -u)" = 0 ] || echo sudo)
  $sudo apt-get update -qq
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${packages[@]}"
fi
