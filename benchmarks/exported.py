"""Microseconds for one action: an exported C header, against onnxruntime on the same policy.

Needs the `export` extra, a C compiler, and an otherwise idle machine.
"""

import contextlib
import io
import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from results import record

import rlrun
from rlrun.cli import export

CALLS, REPEATS = 20_000, 5
FLAGS = {"C": ["-O2"], "C, native": ["-O2", "-march=native"]}
# The observation changes and the action is used, so that the compiler can leave out no call.
PROGRAM = f"""
#include <stdio.h>
#include <time.h>
#include "policy.h"
int main(void) {{
  float observation[POLICY_OBSERVATION_SIZE] = {{0}}, action[POLICY_ACTION_SIZE], total = 0;
  const clock_t start = clock();
  for (int call = 0; call < {CALLS}; call++) {{
    observation[call % POLICY_OBSERVATION_SIZE] = (call % 101) / 50.f - 1;
    policy_act(observation, NULL, action);
    for (int i = 0; i < POLICY_ACTION_SIZE; i++) total += action[i];
  }}
  printf("%f %f", 1e6 * (clock() - start) / CLOCKS_PER_SEC / {CALLS}, total);
}}
"""
NOTHING = """
<ir_version: 10, opset_import: ["": 20]>
nothing (float[batch, 17] observation) => (float[batch, 17] action) { action = Neg(observation) }
"""


def time_onnx(model: bytes) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    given = {"observation": np.random.default_rng(0).normal(size=(1, 17)).astype("float32")}
    return 1e6 * timeit.timeit(lambda: session.run(["action"], given), number=CALLS) / CALLS


def measure(width: int, folder: Path) -> dict[str, list[float]]:
    algo = {"name": "sac", "hidden": [width, width], "warmup_steps": 300}
    settings = {"env": "HalfCheetah-v5", "preset": "none", "steps": 500, "gif.enabled": False}
    with contextlib.redirect_stdout(io.StringIO()):
        run = str(rlrun.train(algo=algo, run_dir=folder, **settings).path)
        export.run([run, f"out={folder}/policy.h"])
        export.run([run, "precision=float32"])
    (source := folder / "main.c").write_text(PROGRAM)
    for name, flags in FLAGS.items():
        subprocess.run(["gcc", *flags, source, "-o", folder / name, "-lm"], check=True)
    models = {
        "onnxruntime": (folder / "policy.onnx").read_bytes(),
        "its call": onnx.parser.parse_model(NOTHING).SerializeToString(),
    }
    rows: dict[str, list[float]] = {name: [] for name in (*FLAGS, *models)}
    for _ in range(REPEATS):
        for name in FLAGS:
            rows[name].append(round(float(subprocess.check_output(folder / name).split()[0]), 2))
        for name, model in models.items():
            rows[name].append(round(time_onnx(model), 2))
    return rows


if __name__ == "__main__":
    for width in (64, 256):
        with tempfile.TemporaryDirectory() as folder:
            record("exported", f"{width}×{width}", measure(width, Path(folder)))
