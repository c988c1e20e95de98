"""A policy as one C99 header, which needs only libm and allocates nothing."""

import itertools
import json
import re
import string
import subprocess
import tempfile
import textwrap
from pathlib import Path

import numpy as np
import torch

from rlrun.compile.portable.function import write_function
from rlrun.compile.toolchain import c_compiler
from rlrun.errors import InputError, RunError, summarize
from rlrun.export.deployed import Deployed, traceable
from rlrun.export.flat import FlatPolicy, Part
from rlrun.export.trial import EPISODES, Trial, stateful
from rlrun.formats.storage import write_bytes
from rlrun.policy.policy import Policy

_HEADER = string.Template("""\
/* A policy that rlrun exported at step $step. It is C99 and C++, and needs only libm (-lm).
 *
 *   ${name}_act(observation, carry, action);
 *
 * Give it raw observations, and it writes the environment's actions. Choices are whole numbers.
 * Fill the carry with zeros when an episode starts, and then leave it to this function. If its size
 * is 0, pass NULL. Each array is of floats, in row-major order:
 *
$layout
 *
 * The weights take $constant_bytes bytes of constants.
 * A call takes $workspace_bytes bytes of stack for its workspace.
 * If that is too much, give ${name}_act_in a static ${name}_workspace.
 */
#ifndef ${NAME}_RLRUN_H
#define ${NAME}_RLRUN_H

#include <math.h>
#include <stdint.h>

#define ${NAME}_OBSERVATION_SIZE $observation
#define ${NAME}_ACTION_SIZE $action
#define ${NAME}_CARRY_SIZE $carry

/* Nothing in it lasts from one call to the next. */
typedef struct {
$members
} ${name}_workspace;

$definitions

static inline void ${name}_act_in(
    ${name}_workspace *work, const float *observation, float *carry, float *action) {
$body
}

static inline void ${name}_act(const float *observation, float *carry, float *action) {
  ${name}_workspace work;
  ${name}_act_in(&work, observation, carry, action);
}

#endif
""")
# It reads episodes of STEPS observations, and writes their actions.
_PLAYER = string.Template("""\
#include <stdio.h>
#include <string.h>
#include "exported.h"

static float seen[${NAME}_OBSERVATION_SIZE], carry[${NAME}_CARRY_SIZE + 1];
static float taken[${NAME}_ACTION_SIZE];
static ${name}_workspace work;

int main(void) {
  for (long step = 0; fread(seen, sizeof seen, 1, stdin); step++) {
    if (step % $steps == 0) memset(carry, 0, sizeof carry);
    ${name}_act_in(&work, seen, carry, taken);
    fwrite(taken, sizeof taken, 1, stdout);
  }
  return 0;
}
""")


def export(policy: Policy, path: Path) -> list[str]:
    """Write the header once it has been checked, and return the lines that describe it."""
    if not re.fullmatch(r"[a-z]\w*", name := re.sub(r"[-. ]", "_", path.stem), re.I | re.ASCII):
        raise InputError(
            f"The header's C names begin with {path.stem}, so that must start with a letter, and "
            "have only ASCII letters, digits, underscores and hyphens."
        )
    names, trial = {"name": name, "NAME": name.upper()}, Trial(policy)
    if trial.own_state:
        raise RunError(f"This actor cannot be written in C. {stateful(trial.own_state)}")
    flat = FlatPolicy(deployed := Deployed(policy.network, trial.remembers, in_float32=True))
    ports = {key: torch.zeros(size) for key, size in flat.sizes.items()}
    try:
        with traceable():
            source = write_function(lambda: flat.act(**ports), ports, name)
    except Exception as error:
        cause = summarize(error).removeprefix("Unrecordable: ")
        raise RunError(f"This actor cannot be written in C: {cause}.") from None
    layout = [line for each in flat.layout.items() for line in _describe(*each)]
    text = _HEADER.substitute(
        names | flat.sizes,
        step=f"{policy.step:,}",
        layout="\n".join(f" *   {line}" for line in layout),
        constant_bytes=f"{source.constant_bytes:,}",
        workspace_bytes=f"{source.workspace_bytes:,}",
        members=textwrap.indent(source.members, "  "),
        definitions=source.definitions,
        body=textwrap.indent(source.body, "  "),
    )
    steps = (
        [frame[x.name].reshape(EPISODES, -1) for x in deployed.leaves] for frame in trial.frames
    )
    episodes = np.stack([np.concatenate(x, axis=1, dtype="float32") for x in steps], axis=1)
    if compiler := c_compiler():
        player = _PLAYER.substitute(names, steps=len(trial.frames))
        actions = _play_in_c(compiler, text, player, episodes)
        verdict = f"Wrote {path}, which gives the policy's actions when compiled."
    else:  # This still shows whether float32 is enough.
        actions = _play_in_torch(flat, episodes)
        verdict = f"Wrote {path}. It is unchecked, since no C compiler was found."
    trial.check(actions.reshape(*episodes.shape[:2], -1).swapaxes(0, 1), "The C header", deployed)
    write_bytes(path, text.encode())
    return [verdict, *layout]


def _describe(array: str, parts: list[Part]) -> list[str]:
    lines = []
    for part, end in zip(parts, itertools.accumulate(x.size for x in parts), strict=True):
        # A key of the user's must not end the comment, or continue its line.
        name = re.sub(r"[*?]", lambda x: f"\\u{ord(x[0]):04x}", json.dumps(part.name)[1:-1])
        shape = f", shape {list(part.shape)}" if len(part.shape) > 1 else ""
        if part.size:
            lines.append(f"{array}[{end - part.size}]: {name} ({part.size} values{shape})")
    return [line.replace("(1 values", "(1 value") for line in lines]


def _play_in_c(compiler: list[str], header: str, player: str, episodes: np.ndarray) -> np.ndarray:
    with tempfile.TemporaryDirectory(prefix="rlrun-") as scratch:
        Path(scratch, "exported.h").write_text(header)
        Path(scratch, "player.c").write_text(player)
        program = f"{scratch}/player"
        build = [*compiler, "-std=c99", "-O1", f"{program}.c", "-o", program, "-lm"]
        try:
            subprocess.run(build, capture_output=True, check=True)
            played = subprocess.run(
                program, input=episodes.tobytes(), capture_output=True, check=True
            )
        except (subprocess.CalledProcessError, OSError) as error:
            said = getattr(error, "stderr", b"").decode(errors="replace").splitlines()
            cause = next((line for line in said if "error" in line), error)
            raise RunError(
                f"The header could not be checked with {' '.join(compiler)}, and was not kept: "
                f"{cause}. Set CC to a compiler for this machine."
            ) from None
    return np.frombuffer(played.stdout, "float32")


@torch.no_grad()
def _play_in_torch(flat: FlatPolicy, episodes: np.ndarray) -> np.ndarray:
    actions = torch.zeros(*episodes.shape[:2], flat.sizes["action"])
    for observations, taken in zip(torch.from_numpy(episodes), actions, strict=True):
        carry = torch.zeros(flat.sizes["carry"])
        for observation, action in zip(observations, taken, strict=True):
            flat.act(observation, carry, action)
    return actions.numpy()
