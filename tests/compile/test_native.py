"""The compiler against torch: traced on some inputs, and then run on others."""

import math
import platform
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from emulation import EmulatedFunction, EmulatedLibrary, needs_qemu
from helpers import write
from random_programs import try_programs
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from rlrun.compile.library import Library
from rlrun.compile.native.function import NativeFunction
from rlrun.compile.recording import Unrecordable

SPECIAL = torch.tensor([0.0, -0.0, 1, -1, 0.5, 30, -30, 200, -200, math.inf, -math.inf, math.nan])


def natively(function, *inputs, threads=1):
    """Its results by name, and what was left to torch."""
    fixed = [torch.ones_like(each) for each in inputs]
    shapes = function(*(each.clone() for each in fixed))
    outputs = {name: torch.zeros(x.shape, dtype=x.dtype) for name, x in shapes.items()}

    def write_outputs():
        for name, value in function(*fixed).items():
            outputs[name].copy_(value.detach())

    torch.set_num_threads(threads)
    try:
        native = NativeFunction(write_outputs, fixed, list(outputs.values()))
        native.link(Library(native.kernels).build())
        torch.manual_seed(0)
        results = native.run([each[None] for each in inputs])
    finally:
        torch.set_num_threads(1)
    return dict(zip(outputs, (each[0] for each in results), strict=True)), native.left_to_torch


def check(function, *inputs, threads=1, tolerance=2e-5):
    got, left = natively(function, *inputs, threads=threads)
    torch.manual_seed(0)
    for name, wanted in function(*(each.clone() for each in inputs)).items():
        scale = float(wanted.detach().double().nan_to_num(0, 0, 0).abs().mean()) + 0.1
        torch.testing.assert_close(
            got[name],
            wanted.detach(),
            rtol=tolerance,
            atol=tolerance * min(scale, 50),
            equal_nan=True,
            msg=lambda text, name=name: f"{name}: {text}",
        )
    return got, left


def with_gradients(operations):
    def function(*inputs):
        inputs, results = [each.detach().requires_grad_() for each in inputs], {}
        for name, operation in operations.items():
            results[name] = result = operation(*inputs)
            if result.requires_grad:
                weights = torch.linspace(-1, 2, result.numel()).view(result.shape)
                found = torch.autograd.grad((result * weights).sum(), inputs, allow_unused=True)
                results |= {f"{name}, by {n}": g for n, g in enumerate(found) if g is not None}
        return results

    return function


def normal(*shapes):
    generator = torch.Generator().manual_seed(1)
    return [torch.randn(shape, generator=generator) for shape in shapes]


ELEMENTWISE = {
    "arithmetic": lambda x, y: (2 - x) * y / 3 + torch.add(x, y, alpha=0.3) - (-y),
    "quotient": lambda x, y: x / y,
    "fused": lambda x, y: torch.addcmul(x, x, y, value=2) + torch.addcdiv(x, y, x, value=0.5),
    "lerp": lambda x, y: x.lerp(y, 0.2) + x.lerp(y, 0.9),
    "powers": lambda x, y: x**2 + y**3 + x.abs() ** 0.5 + y.abs().rsqrt() + x.reciprocal(),
    "extremes": lambda x, y: torch.maximum(x, y) + 2 * torch.minimum(x, y),
    "clamps": lambda x, y: x.clamp(-0.5, 0.7) + y.clamp(min=0.1) + y.clamp(max=0.3),
    "choices": lambda x, y: torch.where((x > y) & ~(y <= 0.2), x, 3.0).masked_fill(x == y, -2),
    "logic": lambda x, y: x.logical_and(y > 0) | (x != y).logical_not() | x.isnan().logical_or(y),
    "exp": lambda x, y: x.exp(),
    "expm1": lambda x, y: x.expm1(),
    "log": lambda x, y: x.log(),
    "log1p": lambda x, y: x.log1p(),
    "tanh": lambda x, y: x.tanh(),
    "sigmoid": lambda x, y: x.sigmoid(),
    "relu": lambda x, y: x.relu(),
    "leaky": lambda x, y: F.leaky_relu(x, 0.2),
    "elu": lambda x, y: F.elu(x, 0.7),
    "silu": lambda x, y: F.silu(x),
    "softplus": lambda x, y: F.softplus(x, 2, 10),
    "huber": lambda x, y: F.huber_loss(x, y, "none", 0.6),
}
WHOLE = {
    "gelu": lambda x, y: F.gelu(3 * x) + x.sin() * y.cos(),
    "double": lambda x, y: (x.double().exp() * 1e-9 + 1).log().mul(1e9).float(),
    "whole": lambda x, y: ((9 * x).long() % 4) * (x > 0) - (3 * y).int() + (9 * y).long() % -3,
    "large modulus": lambda x, y: (9 * x).int() % (2**31 - 1),
    "compared": lambda x, y: ((3 * x).long() < 0.5).float() + (3 * x).long() / 2,
    "bytes": lambda x, y: (40 * x.abs()).byte() * 3 + y.sign().bool(),
    "sums": lambda x, y: x.sum() + x.sum(0) + y.sum(1, keepdim=True) + (x > 0).sum(-1)[:, None],
    "means": lambda x, y: x.mean() + x.mean((0, 1)) + y.T.mean(1) + x[:1].sum(0),
    "spread": lambda x, y: x.std() + x.var(0) + y.std(0, correction=0) + x.norm(),
    "amax": lambda x, y: x.amax(0) + x.amin(1, keepdim=True) + y.max() - y.min(),
    "indices": lambda x, y: x.argmax(0) + x.relu().argmin(-1, keepdim=True) + y.max(0).indices,
    "softmax": lambda x, y: x.softmax(-1) + y.log_softmax(0) + x.log_softmax(1),
    "layer norm": lambda x, y: (
        F.layer_norm(x, x.shape[1:], y[0], y[1]) + F.layer_norm(y, y[0].shape)
    ),
    "losses": lambda x, y: (
        F.mse_loss(x, y) + F.huber_loss(x, y, "sum") + F.mse_loss(x, 2 * y, reduction="sum")
    ),
    "joined": lambda x, y: torch.cat([x[:, 1:], y, x[:, :0], y > 0], 1).chunk(2, 1)[1].flatten(),
    "stacked": lambda x, y: torch.stack([x, y, x * y], -1).unbind(1)[1][::2],
    "one hot": lambda x, y: F.one_hot(x.argmax(1), x.shape[1]) * y,
    "made": lambda x, y: (
        torch.full_like(x, 2) + x.new_ones(1) * torch.tensor([3.0]) + torch.zeros(())
    ),
    "linear": lambda x, y: F.linear(x, y, y[:, 0]) + x @ y[:1].T + x[:, :1] @ y[:, :1].T,
    "batched": lambda x, y: torch.stack([x, y]).mT @ torch.stack([y, x]),
}


@pytest.mark.parametrize("shape", [(33, 3), (5, 70)])
def test_operations_and_their_gradients(shape):
    _, left = check(with_gradients(ELEMENTWISE | WHOLE), *normal(shape, shape))
    assert not left


def test_infinities_and_nans_go_where_torch_takes_them():
    reductions = {
        "amax": lambda x, y: torch.stack([x.amax(0), x.amax(1), x.amin(0), x.amin(1), x.sum(1)]),
        "argmax": lambda x, y: x.argmax(0) + 100 * y.argmin(1),
    }
    x = SPECIAL.expand(len(SPECIAL), -1).contiguous()
    check(
        lambda x, y: {k: f(x, y) for k, f in (ELEMENTWISE | reductions).items()},
        x,
        x.T.clone(memory_format=torch.contiguous_format),
    )


def test_our_own_functions_are_accurate_over_all_floats():
    x = torch.arange(-(2**31), 2**31, 2**31 // 100_003).int().view(torch.float32)
    names = ("exp", "expm1", "log", "log1p", "tanh")
    got, _ = natively(lambda x: {name: getattr(x, name)() for name in names}, x)
    for name in names:
        wanted = getattr(x.double(), name)().float()
        torch.testing.assert_close(got[name], wanted, rtol=4e-7, atol=1e-44, equal_nan=True)


def products(x, y):
    rng, results = random.Random(0), {}
    sizes = [2, 3, 5, 7, 15, 16, 17, 32, 48, 64, 65, 130, 257, 400]
    for number in range(150):
        rows, depth, columns = rng.choices(sizes, k=3)
        left, right = (rng.choice([each, each.T, each[::2, ::2]]) for each in (x, y))
        results[number] = left[:rows, :depth] @ right[:depth, :columns]
    return results


def convolutions():
    def convolve(channels, filters, kernel, last, **options):
        def operation(image, weight):
            image = image[:, :channels]
            image = image.contiguous(memory_format=torch.channels_last) if last else image
            own = weight[:filters, :channels, : kernel[0], : kernel[1]]
            return F.conv2d(image, own, weight[:filters, 0, 0, 0] if last else None, **options)

        return operation

    return with_gradients(
        {
            "ours": convolve(16, 32, (5, 5), True, stride=2, padding=2),
            "first": convolve(4, 16, (5, 5), True, stride=4, padding=2),
            "plain": convolve(3, 7, (3, 3), False),
            "uneven": convolve(5, 70, (2, 4), True, stride=(3, 1), padding=(0, 3), dilation=(2, 1)),
            "thin": convolve(1, 1, (1, 1), False, stride=2),
            "same": convolve(16, 16, (3, 3), False, padding="same"),
        }
    )


@pytest.mark.parametrize(
    ("function", "shapes"),
    [(products, [(800, 800)] * 2), (convolutions(), [(7, 16, 19, 22), (70, 16, 5, 5)])],
    ids=["products", "convolutions"],
)
def test_products_are_right_and_do_not_depend_on_the_threads(function, shapes):
    inputs = normal(*shapes)
    two, left = check(function, *inputs, threads=2, tolerance=1e-4)
    three, _ = natively(function, *inputs, threads=3)
    assert not left and all(torch.equal(two[name], three[name]) for name in two)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="These are x86's.")
@pytest.mark.parametrize("processor", ["x86-64", "haswell"])
def test_narrower_vectors(processor, monkeypatch):
    script = Path("compiler").resolve()
    script.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] || exec g++ "$@" -march={processor}\necho {processor}'
    )
    script.chmod(0o755)
    monkeypatch.setenv("CXX", str(script))
    check(products, *normal((800, 800), (800, 800)), tolerance=1e-4)
    check(convolutions(), *normal((7, 16, 19, 22), (70, 16, 5, 5)), tolerance=1e-4)


@pytest.fixture(params=["clang", "aarch64"])
def other_compiler(request, monkeypatch):
    if request.param == "clang":  # Behind a launcher, and refusing OpenMP as Apple's does.
        write("launcher", '#!/bin/sh\ncase "$*" in *-fopenmp*) exit 1; esac\nexec "$@"')
        Path("launcher").chmod(0o755)
    commands = {
        "clang": f"{Path('launcher').resolve()} clang++",
        "aarch64": "aarch64-linux-gnu-g++",
    }
    monkeypatch.setenv("CXX", commands[request.param])
    if request.param == "aarch64":
        monkeypatch.setitem(globals(), "Library", EmulatedLibrary)
        monkeypatch.setitem(globals(), "NativeFunction", EmulatedFunction)


@needs_qemu
def test_other_compilers_and_processors(other_compiler):
    test_operations_and_their_gradients((5, 70))
    test_infinities_and_nans_go_where_torch_takes_them()
    test_our_own_functions_are_accurate_over_all_floats()
    check(products, *normal((800, 800), (800, 800)), tolerance=1e-4)
    shapes = [(7, 16, 19, 22), (70, 16, 5, 5)]
    test_products_are_right_and_do_not_depend_on_the_threads(convolutions(), shapes)


@needs_qemu
def test_clang_with_openmps_vectors(monkeypatch):
    monkeypatch.setenv("CXX", "clang++ -w")
    test_operations_and_their_gradients((33, 3))
    test_infinities_and_nans_go_where_torch_takes_them()


def test_what_it_does_not_know_is_left_to_torch():
    lstm = torch.nn.LSTM(3, 4)

    def function(x, y):
        mean, variance = torch.zeros(x.shape[1]), torch.ones(x.shape[1])
        operations = {
            "sorted": lambda x, y: (2 * x).sort().values.cumsum(0).gather(1, y.argsort()),
            "random": lambda x, y: F.dropout(x, 0.5) + torch.randn(x.shape),
            "batch norm": lambda x, y: F.batch_norm(x + y, mean, variance, training=True),
            "half": lambda x, y: (x.bfloat16() * 2).float() ** 4,
            "floor": lambda x, y: torch.div(x, y, rounding_mode="floor") + F.gelu(x),
            "grouped": lambda x, y: F.conv2d(x.view(1, 2, 16, 3), y[:2].view(2, 1, 1, 3), groups=2),
        }
        operations["lstm"] = lambda x, y: lstm(torch.stack([x, y]))[0]
        results, doubled = with_gradients(operations)(x, y), 2 * x
        return results | {"mean": mean + 1, "out": doubled + torch.mul(x, y, out=torch.empty(0))}

    _, left = check(function, *normal((32, 3), (32, 3)))
    assert {"aten.sort.default", "aten.native_batch_norm.default"} <= set(left)


@pytest.mark.parametrize("seed", range(3))
def test_random_programs_with_views_that_change_in_place(seed):
    def function(*inputs):
        rng, results = random.Random(seed), {}
        for program in range(12):
            rows, columns = rng.choice([(16, 16), (20, 4), (4, 20)])
            pool = [each[:rows, :columns].clone() for each in inputs]

            def view(of, rng=rng, rows=rows, columns=columns):
                top, side = rng.randrange(rows // 2), rng.randrange(columns // 2)
                part = of[top : top + rows // 2, side : side + columns // 2]
                return rng.choice([part, of[::2, ::2], of.view(columns, rows).T[::2, 1::2]])

            for _ in range(25):
                (a, b), choice = rng.sample(pool, 2), rng.randrange(9)
                if choice < 2:
                    view(a).add_(view(b), alpha=-0.5)
                elif choice == 2:
                    a.mul_(b.tanh())
                elif choice == 3:
                    a.sub_(a.mean(rng.randrange(2), keepdim=True))
                elif choice == 4:
                    a[rng.randrange(rows)] = b[0, 0] * 2
                elif choice == 5:
                    b[-1, -1].add_(a[0, 1])
                elif choice == 6:
                    pool.append((a @ (b.T @ a)).tanh())
                else:
                    pool.append(a - b * rng.choice([b[1], a[:, :1], a.amax()]).tanh())
            results |= {(program, n): each for n, each in enumerate(pool) if n % 2}
        return results

    check(function, *normal(*[(20, 20)] * 3), tolerance=2e-3)


def test_tracing_changes_nothing_and_each_row_carries_the_state_on():
    total, step, seen = torch.ones(3), torch.zeros(3), torch.zeros(3)
    native = NativeFunction(lambda: seen.copy_(total.mul_(2).add_(step)), [step], [seen])
    assert total.tolist() == [1, 1, 1]
    native.link(Library(native.kernels).build())
    (rows,) = native.run([torch.tensor([[1.0, 0, 0], [0, 1, 0]])])
    assert np.array_equal(rows, [[3, 2, 2], [6, 5, 4]]) and total.tolist() == [6, 5, 4]
    with pytest.raises(ValueError, match=r"compiled for torch.float32 \[3\]"):
        native.run([torch.zeros(2, 4)])


def test_random_programs_agree_with_torch():
    """tests/stress/compiler.py tries thousands."""
    outcomes = try_programs(range(60))
    assert [each for each in outcomes if each.verdict == "wrong"] == []
    assert sum(each.verdict == "refused" for each in outcomes) <= 6


def test_narrow_and_complex_types_and_strides_are_as_torch_has_them():
    def function(x):
        half, joined = (300 * x).half().repeat(40, 1), torch.cat([x.T, x.T]).exp().log_softmax(1)
        images = torch.cat([x.view(2, 4, 4, 4).permute(0, 3, 1, 2)] * 2)  # Its channels are last.
        for changed in (joined, images):
            changed.reshape(-1).add_(1)
        halves = [half.abs().mean(), half.var() / 9, half[0].norm(), F.layer_norm(half, (16,))]
        return dict(enumerate([*halves, torch.complex(x, x * x).var(), joined, images]))

    check(function, *normal((8, 16)))


def test_long_sums_are_as_accurate_as_torchs():
    def function(x):
        images = x[: 64 * 9 * 84 * 84].view(64, 9, 84, 84)
        weight, bias = torch.ones(2, 9, 1, 1), torch.zeros(2, requires_grad=True)
        (of_bias,) = torch.autograd.grad((F.conv2d(images, weight, bias) * 0.1).sum(), bias)
        error = F.mse_loss(images, torch.zeros_like(images))
        return {"mean": x.mean(), "columns": x.view(-1, 2).sum(0), "error": error, "bias": of_bias}

    x = torch.rand(2**24, generator=torch.Generator().manual_seed(0)) + 0.5
    got, left = natively(function, x)
    exact = {"mean": x.double().mean(), "columns": x.double().view(-1, 2).sum(0)}
    exact |= {"error": x[: 64 * 9 * 84 * 84].double().square().mean(), "bias": 6.4 * 84 * 84}
    assert not left
    for name, wanted in exact.items():
        assert ((got[name] / wanted - 1).abs() < 2e-6).all(), name


class InNumpy(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(context, given):
        return given * torch.from_numpy(np.cos(context.saved_tensors[0].detach().numpy()))


def gradient(function, x):
    return torch.autograd.grad(function(x := x.detach().requires_grad_()).sum(), x)


@pytest.mark.parametrize(
    "read",
    [
        float,
        bool,
        torch.Tensor.tolist,
        lambda x: x[x > 0],
        lambda x: torch.tensor([x.sum()]),
        lambda x: torch.Tensor([x.sum()]),
        lambda x: torch.ones(1, 9)[range(1), list(x.long())],
        lambda x: x.new([x.sum()]),
        lambda x: torch.ones(9).tensor_split(x.long()),
        lambda x: x.clone().apply_(math.sin),
        lambda x: gradient(InNumpy.apply, x),
        lambda x: gradient(lambda y: checkpoint(F.dropout, y, use_reentrant=False), x),
        lambda x: (torch.manual_seed(0), torch.rand(1)),
        lambda x: torch.rand(1, generator=torch.Generator()),
    ],
)
def test_a_function_that_reads_values_is_refused_and_its_state_restored(read):
    state = torch.ones(1)
    with pytest.raises(Unrecordable):
        NativeFunction(lambda: read(state.add_(1)), [], [])
    assert state == 1
