"""Building and running exported C, with the strictest flags."""

import subprocess
from pathlib import Path

import numpy as np
from emulation import QEMU

STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror", "-O2"]
WAYS = {
    "gcc": (["gcc", "-std=c99"], []),
    "clang": (["clang", "-std=c99"], []),
    "c++": (["g++", "-std=c++11", "-x", "c++"], []),
    "aarch64": (["aarch64-linux-gnu-gcc", "-std=c99"], QEMU),
}
# Each row of its input is a flag, which is set where an episode starts, and an observation.
_PLAYER = """
#include <stdio.h>
#include <string.h>
#include "policy.h"
#include "policy.h"

int main(void) {
  static float row[1 + POLICY_OBSERVATION_SIZE], carry[POLICY_CARRY_SIZE + 1];
  float action[POLICY_ACTION_SIZE];
  while (fread(row, sizeof row, 1, stdin)) {
    if (row[0] != 0) memset(carry, 0, sizeof carry);
    policy_act(row + 1, POLICY_CARRY_SIZE ? carry : NULL, action);
    fwrite(action, sizeof action, 1, stdout);
  }
  return 0;
}
"""


def run_c(source, given=b"", way="gcc"):
    compiler, runner = WAYS[way]
    Path("main.c").write_text(source)
    built = subprocess.run([*compiler, *STRICT, "main.c", "-o", "main", "-lm"], capture_output=True)
    assert not built.returncode, built.stderr.decode()[:3000]
    return subprocess.run([*runner, "./main"], input=given, capture_output=True, check=True).stdout


def actions_in_c(starts, observations, way="gcc"):
    """Play the policy.h of the current folder."""
    rows = np.column_stack([starts, observations]).astype("float32")
    return np.frombuffer(run_c(_PLAYER, rows.tobytes(), way), "float32").reshape(len(rows), -1)
