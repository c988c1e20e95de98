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

from rlrun.data.spec import Arrays
from rlrun.errors import InputError, RunError, summarize
from rlrun.export.deployed import Deployed, traceable
from rlrun.export.trial import EPISODES, Trial, flat_actions
from rlrun.formats.storage import replacing
from rlrun.policy.policy import Policy


def export(policy: Policy, path: Path, in_float32: bool = False) -> list[str]:
    """Write the file once it has been checked, and return the lines that describe it."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise InputError(
            "ONNX needs onnx, onnxscript and onnxruntime. Install rlrun's export extra, or write "
            "a C header with out=policy.h, which needs none of them."
        )
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    trial = Trial(policy)
    deployed = Deployed(policy.network, trial.remembers, in_float32)
    steps = [
        {
            x.name: torch.tensor(stacks[x.name]).to(deployed.dtype_of(x.dtype)).numpy()
            for x in deployed.leaves
        }
        for stacks in trial.stacks
    ]
    blank = np.zeros((EPISODES, deployed.carry_size), "float32")
    memory, pieces = {"carry": blank} if trial.remembers else {}, len(policy.spec.action.pieces)
    program = _convert(deployed, steps[0] | memory)
    if in_float32 and (operation := _in_float64(program.model)):
        raise RunError(
            f"The actor itself computes in float64 ({operation}), so precision=float32 cannot be "
            "met. Keep its tensors in float32, or export at the default precision."
        )
    with replacing(path) as scratch:
        program.save(scratch, external_data=False)
        session, actions = onnxruntime.InferenceSession(scratch), []
        for observations in steps:
            outputs = session.run(None, observations | memory)
            memory = dict(zip(memory, outputs[pieces:], strict=True))
            actions.append(flat_actions(outputs[:pieces]))
        trial.check(np.stack(actions), "The ONNX graph", deployed)
    ports = {"in ": session.get_inputs(), "out": session.get_outputs()}
    signature = (f"{side} {p.name}: {p.type} {p.shape}" for side in ports for p in ports[side])
    return [f"Wrote {path}, which onnxruntime runs to the policy's actions.", *signature]


def _convert(deployed: Deployed, inputs: Arrays) -> Any:
    outputs = [piece.name for piece in deployed.spec.action.pieces]
    logging.disable(logging.WARNING)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
            traceable(),
        ):
            return torch.onnx.export(
                deployed,
                ([torch.from_numpy(values[:2]) for values in inputs.values()],),
                input_names=list(inputs),
                output_names=[*outputs, "next_carry"] if deployed.remembers else outputs,
                dynamic_shapes=([{0: "batch"}] * len(inputs),),
            )
    except torch.onnx.OnnxExporterError as error:
        cause = summarize(error.__cause__ or error).splitlines()[0]
        raise RunError(f"torch cannot export this actor. {cause}") from None
    finally:
        logging.disable(logging.NOTSET)


def _in_float64(model: Any) -> str | None:
    """Name an operation of the graph that takes or gives float64, if any does."""
    for node in model.graph.all_nodes():
        if any(
            value is not None and str(value.dtype) == "DOUBLE"
            for value in (*node.inputs, *node.outputs)
        ):
            return str(node.op_type)
    return None
