"""A policy as an ONNX graph: a batch of raw observations in, the environment's actions out."""

import contextlib
import importlib.util
import io
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.core.errors import InputError, RunError
from rlrun.core.spec import Arrays, Leaf
from rlrun.core.storage import replacing
from rlrun.policy.network import PolicyNetwork
from rlrun.policy.policy import Policy

_CHECKED_OBSERVATIONS = 64


class _Deployed(nn.Module):
    def __init__(self, network: PolicyNetwork) -> None:
        super().__init__()
        self.network, self.action = network, network.spec.action
        self.centre, self.half_range, self.low, self.high = map(torch.tensor, self.action.scaling)

    def forward(self, inputs: list[Tensor]) -> Tensor:
        pairs = zip(self.network.spec.depths.items(), inputs, strict=True)
        raw = {name: part if depth > 1 else part.unsqueeze(1) for (name, depth), part in pairs}
        carry = torch.zeros(inputs[0].shape[0], self.network.carry_size)
        actions, _ = self.network(raw, None, carry)
        if self.action.continuous:
            values = (self.centre + self.half_range * actions).maximum(self.low).minimum(self.high)
            values = values if self.action.dtype.startswith("float") else values.round()
        else:
            values = actions + self.low
        return values.to(getattr(torch, self.action.dtype)).reshape(-1, *self.action.shape)


def export(policy: Policy, path: Path) -> list[str]:
    """Write the file once it has been checked, and return a line for each input and output."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise InputError(
            "export needs onnx, onnxscript and onnxruntime. Install rlrun's export extra."
        )
    inputs = _plausible_inputs(policy)
    # An actor may not have declared its memory, but cannot use it without changing its carry.
    if policy.config.algo.has_memory or policy.spec.prev_actions or _act(policy, inputs)[1].any():
        raise InputError(
            "export is for feed-forward policies, and this one has memory. Use rlrun.load_policy."
        )
    import onnxruntime

    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            program = torch.onnx.export(
                _Deployed(policy.network).eval(),
                ([torch.from_numpy(values[:2]) for values in inputs.values()],),
                input_names=list(inputs),
                output_names=["action"],
                dynamic_shapes=([{0: "batch"}] * len(inputs),),
            )
    finally:
        logging.disable(logging.NOTSET)
    assert program is not None
    with replacing(path) as scratch:
        program.save(scratch, external_data=False)
        session = onnxruntime.InferenceSession(scratch)
        _compare(policy, inputs, session.run(None, inputs)[0])
    ports = {"in ": session.get_inputs(), "out": session.get_outputs()}
    return [f"{side} {p.name}: {p.type} {p.shape}" for side in ports for p in ports[side]]


@torch.no_grad()
def _act(policy: Policy, inputs: Arrays) -> Any:
    spec, count = policy.spec, _CHECKED_OBSERVATIONS
    raw = {
        name: torch.from_numpy(inputs[name]).reshape(count, depth, *spec.fields[name].shape)
        for name, depth in spec.depths.items()
    }
    return policy.network(raw, None, torch.zeros(count, policy.network.carry_size))


def _compare(policy: Policy, inputs: Arrays, exported: np.ndarray) -> None:
    spec, count, (actions, _) = policy.spec, len(exported), _act(policy, inputs)
    expected = np.array(spec.action.decode(actions.numpy()), "float64").reshape(count, -1)
    close = np.isclose(
        exported.reshape(count, -1), expected, rtol=1e-6, atol=1e-3 * spec.action.scaling[1]
    )
    # Rounding may tip a near tie between two discrete actions.
    tolerated = 0 if spec.action.dtype.startswith("float") else 1
    if (wrong := int((~close.all(axis=1)).sum())) > tolerated:
        raise RunError(
            f"The ONNX graph is wrong on {wrong} of {count} observations, and was not kept."
        )


def _plausible_inputs(policy: Policy) -> Arrays:
    """Random observations, spread as those that the policy was trained on."""
    spec, rng = policy.spec, np.random.default_rng(0)
    batch = (_CHECKED_OBSERVATIONS, spec.frame_stack)
    continuous = spec.of_kind("continuous")
    vectors = rng.standard_normal((*batch, sum(leaf.size for leaf in continuous)))
    if normalizer := policy.network.features.normalizer:
        vectors = normalizer.inverse(vectors)
    parts = np.split(vectors, np.cumsum([leaf.size for leaf in continuous]), axis=-1)
    drawn = dict(zip(continuous, parts, strict=False))

    def draw(leaf: Leaf) -> np.ndarray:
        values: np.ndarray = rng.random((*batch, leaf.size))
        if leaf.kind == "categorical":
            values = np.floor(values * leaf.counts) + leaf.starts
        values = drawn.get(leaf, values * leaf.brightest if leaf.kind == "image" else values)
        values = values < 0.7 if leaf.kind in ("binary", "mask") else values
        stacks = values.reshape(*batch, *leaf.shape).astype(leaf.dtype)
        return stacks if spec.depths[leaf.name] > 1 else stacks[:, 0].copy()

    return {leaf.name: draw(leaf) for leaf in spec.leaves if leaf.name in spec.depths}
