"""A policy as an ONNX graph: a batch of raw observations in, the environment's actions out."""

import contextlib
import importlib.util
import io
import logging
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from rlrun.data.actions import ActionSpec
from rlrun.data.spec import Arrays
from rlrun.errors import InputError, RunError, summarize
from rlrun.formats.storage import replacing
from rlrun.policy.examples import draw_inputs
from rlrun.policy.network import PolicyNetwork
from rlrun.policy.player import Player
from rlrun.policy.policy import Policy

_CHECKED_OBSERVATIONS, _CHECKED_STEPS = 64, 3


class _Deployed(nn.Module):
    """The policy as it is exported. If it `remembers`, its carry also holds its last actions."""

    def __init__(self, network: PolicyNetwork, remembers: bool) -> None:
        super().__init__()
        self.network, self.action, self.remembers = network, network.spec.action, remembers
        self.scalings = [[*map(torch.tensor, piece.scaling)] for piece in self.action.pieces]
        self.depths = {k: depth for k, depth in network.spec.depths.items() if k != "action"}
        self.past_size = network.spec.prev_actions * self.action.size
        # So that a carry of zeros means no action.
        self.offset = -torch.tensor(self.action.blank, dtype=torch.float32)

    def forward(self, inputs: list[Tensor]) -> Any:
        pairs = zip(self.depths.items(), inputs, strict=False)
        raw = {name: part if depth > 1 else part.unsqueeze(1) for (name, depth), part in pairs}
        size = self.network.carry_size
        carry = inputs[-1] if self.remembers else torch.zeros(inputs[0].shape[0], size)
        past = carry[:, size:]
        if self.past_size:
            raw["action"] = past.unflatten(1, (-1, self.action.size)) - self.offset
        actions, carry = self.network(raw, None, carry[:, :size])
        if self.past_size:
            latest = [past[:, self.action.size :], actions.float() + self.offset]
            carry = torch.cat([carry, *latest] if size else latest, dim=1)
        outputs = []
        for (piece, own), scaling in zip(self.action.split(actions), self.scalings, strict=True):
            centre, half_range, low, high = scaling
            if piece.continuous:
                values = (centre + half_range * own).maximum(low).minimum(high)
                values = values if piece.dtype.startswith("float") else values.round()
            else:
                values = own + low
            outputs.append(values.to(getattr(torch, piece.dtype)).reshape(-1, *piece.shape))
        return (*outputs, carry) if self.remembers else tuple(outputs)


def export(policy: Policy, path: Path) -> list[str]:
    """Write the file once it has been checked, and return a line for each input and output."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise InputError(
            "export needs onnx, onnxscript and onnxruntime. Install rlrun's export extra."
        )
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    given = (policy.spec, policy.examples, policy.network.features.normalizer)
    rng = np.random.default_rng(0)
    steps = [draw_inputs(*given, _CHECKED_OBSERVATIONS, rng) for _ in range(_CHECKED_STEPS)]
    expected, carry = _play(policy, steps)
    # An actor may not have declared its memory, but cannot use it without changing its carry.
    remembers = bool(policy.config.algo.has_memory or policy.spec.prev_actions or carry.any())
    deployed = _Deployed(policy.network, remembers).eval()
    blank = np.zeros((_CHECKED_OBSERVATIONS, carry.shape[1] + deployed.past_size), "float32")
    memory = {"carry": blank} if remembers else {}
    inputs, pieces = steps[0] | memory, policy.spec.action.pieces
    logging.disable(logging.WARNING)
    # A distribution's checks of its arguments branch on their values, which no graph can.
    validated, Distribution._validate_args = Distribution._validate_args, False
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            program = torch.onnx.export(
                deployed,
                ([torch.from_numpy(values[:2]) for values in inputs.values()],),
                input_names=list(inputs),
                output_names=[piece.name for piece in pieces] + ["next_carry"] * remembers,
                dynamic_shapes=([{0: "batch"}] * len(inputs),),
            )
    except torch.onnx.OnnxExporterError as error:
        cause = summarize(error.__cause__ or error).splitlines()[0]
        raise RunError(f"torch cannot export this actor. {cause}") from None
    finally:
        logging.disable(logging.NOTSET)
        Distribution._validate_args = validated
    assert program is not None
    with replacing(path) as scratch:
        program.save(scratch, external_data=False)
        session, exported = onnxruntime.InferenceSession(scratch), []
        for observations in steps:
            outputs = session.run(None, observations | memory)
            memory = dict(zip(memory, outputs[len(pieces) :], strict=True))
            exported.append(outputs)
        for place, piece in enumerate(pieces):
            ours = np.stack([columns[piece.name] for columns in expected], axis=1)
            _compare(piece, ours, np.stack([outputs[place] for outputs in exported], axis=1))
    ports = {"in ": session.get_inputs(), "out": session.get_outputs()}
    return [f"{side} {p.name}: {p.type} {p.shape}" for side in ports for p in ports[side]]


def _play(policy: Policy, steps: list[Arrays]) -> tuple[list[Arrays], np.ndarray]:
    """Return the policy's own actions at each step, and the carry that they leave."""
    action, player, taken = policy.spec.action, Player(policy.network, _CHECKED_OBSERVATIONS), []
    past = player.seen.get("action", np.zeros((_CHECKED_OBSERVATIONS, 1, action.size)))
    past[...] = action.blank
    for observations in steps:
        for name, values in observations.items():
            player.seen[name][...] = values.reshape(player.seen[name].shape)
        taken.append(action.to_columns(actions := player.act(None)))
        past[...] = np.concatenate([past[:, 1:], actions[:, None]], axis=1)
    return taken, player.carry


def _compare(action: ActionSpec, expected: np.ndarray, exported: np.ndarray) -> None:
    shape = (*expected.shape[:2], -1)
    close = np.isclose(
        exported.reshape(shape), expected.reshape(shape), rtol=1e-6, atol=1e-3 * action.scaling[1]
    )
    # Rounding may tip a near tie between two discrete actions.
    tolerated = 0 if action.dtype.startswith("float") else 1
    if (wrong := int((~close.all(axis=(1, 2))).sum())) > tolerated:
        raise RunError(
            f"The ONNX graph is wrong on {wrong} of {len(close)} observations, and was not kept."
        )
