#!/usr/bin/env bash
# Build PufferLib's trainer and its CartPole in the folder given. Its own setup.py downloads raylib
# and builds every environment, so this compiles only the two parts that the benchmark needs.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
home=$1
archive=https://files.pythonhosted.org/packages/7c/e1/5292f9b69c6263707b40ba04a87e6b9bcc177281d31092f77afd90c412f1/pufferlib-3.0.0.tar.gz
checksum=7df3a3e3f5f894d78d2a1f5374097890aec01473183e748abefe4f3faa10eaa9

"$root/.venv/bin/python" -m venv "$home"
"$home/bin/pip" install --quiet -c "$root/constraints.txt" torch numpy gymnasium psutil rich rich-argparse setuptools
ask() { "$home/bin/python" -c "import numpy, sysconfig, torch; print($1)"; }
site=$(ask 'sysconfig.get_path("purelib")')
curl --fail --silent --show-error --location "$archive" --output "$home/source.tar.gz"
echo "$checksum  $home/source.tar.gz" | sha256sum --check --quiet
tar --extract --file "$home/source.tar.gz" --directory "$site" --strip-components 1 pufferlib-3.0.0/pufferlib
cd "$site/pufferlib"

# Training needs neither the old gym, nor sweeps, nor the other environments, nor drawing.
echo "from gymnasium import spaces" > ../gym.py
: > sweep.py
: > ocean/__init__.py
sed -i -e '/raylib.h/d' -e '/^const Color/d' \
  -e '/^\(Client\* make_client\|void close_client\)/,/^}/d' \
  -e '/^void c_render/,/^}/c void c_render(Cartpole* env) {}' ocean/cartpole/cartpole.h

flags=(-O3 -march=native -shared -fPIC "-I$(ask 'sysconfig.get_path("include")')")
gcc "${flags[@]}" "-I$(ask 'numpy.get_include()')" ocean/cartpole/binding.c -o ocean/cartpole/binding.so -lm
g++ "${flags[@]}" -std=c++20 "-I$site/torch/include" "-I$site/torch/include/torch/csrc/api/include" \
  extensions/pufferlib.cpp -o _C.so "-L$site/torch/lib" -ltorch_cpu -lc10
