"""What the compiled code does around an update: gathering rows, and the layers of `prepare`."""

import numpy as np
import pytest
import torch
from helpers import TASKS, plan_for, tiny
from torch import nn

from rlrun.compile.library import Library
from rlrun.compile.native import formulas
from rlrun.compile.native.function import NativeFunction
from rlrun.compile.recording import Unrecordable
from rlrun.compile.stacks import Stacks
from rlrun.nets.encoders import Encoder
from rlrun.nets.layers import mlp


@pytest.mark.parametrize("with_torch", [False, True], ids=["native", "partly torch's"])
def test_picked_rows_are_those_that_indexing_gives(with_torch):
    rng, kinds = np.random.default_rng(0), [(), (0,), (2,), (4,), (3, 5)]
    columns = [torch.from_numpy(rng.random((50, *shape), "float32")) for shape in kinds]
    columns += [torch.from_numpy(rng.random(50) < 0.5), torch.arange(50)]
    picks, moments = rng.integers(50, size=(3, 7)), torch.rand(3)
    inputs = [torch.zeros(7, *x.shape[1:], dtype=x.dtype) for x in columns] + [torch.zeros(())]
    outputs = [torch.zeros_like(each) for each in inputs]

    def echo():
        for output, given in zip(outputs, inputs, strict=True):
            output.copy_(given)
        if with_torch:
            outputs[0].copy_(inputs[0].sort().values)

    native = NativeFunction(echo, inputs, outputs)
    native.link(Library(native.kernels).build())
    assert bool(native.left_to_torch) == with_torch
    wanted = [column[picks] for column in columns] + [moments]
    wanted[0] = wanted[0].sort().values if with_torch else wanted[0]
    assert all(map(torch.equal, native.run([moments], columns, picks), wanted))
    for row in (-1, 50):
        with pytest.raises(IndexError):
            native.run([moments], columns, np.full((3, 7), row))


def linked(root):
    stacks = Stacks([root], 10**6)
    stacks.link(Library(stacks.kernels).build(), stacks.kernels)
    return stacks


def calls_of(monkeypatch):
    calls, run = [], NativeFunction.run
    monkeypatch.setattr(NativeFunction, "run", lambda *given: calls.append(1) or run(*given))
    return calls


@pytest.mark.parametrize("shape", [(512,), (3, 400), (5,)], ids=str)
@torch.no_grad()
def test_a_stack_gives_torchs_values_with_its_present_weights(shape, monkeypatch):
    stacks = linked(network := mlp(6, [32, 32], 2, nn.Tanh))
    network[0].weight.mul_(2)
    rows, calls = torch.randn(*shape, 6), calls_of(monkeypatch)
    with stacks.in_use():
        got = network(rows)
    torch.testing.assert_close(got, network(rows))
    assert len(calls) == (shape != (5,))


@torch.no_grad()
def test_an_encoders_convolutions_give_torchs_values(monkeypatch):
    actor = plan_for(tiny("ppo", env=f"{TASKS}:Spot", obs__frame_stack=2)).algorithms[0].actor
    (encoder,) = (part for part in actor.modules() if isinstance(part, Encoder))
    ((layers, shape),) = encoder.image_stacks()
    stacks, images, calls = linked(encoder), torch.rand(150, *shape), calls_of(monkeypatch)
    with stacks.in_use():
        got = layers(images)
    torch.testing.assert_close(got, layers(images))
    assert calls


def test_a_call_that_needs_gradients_stays_torchs():
    with linked(network := mlp(6, [8], 2)).in_use():
        assert network(torch.randn(512, 6)).requires_grad


def test_a_stack_that_disagrees_with_torch_is_refused(monkeypatch):
    monkeypatch.setitem(formulas._FORMULAS, "tanh", "{self}")
    with pytest.raises(Unrecordable, match="differs from torch"):
        linked(mlp(6, [8], 2, nn.Tanh))
