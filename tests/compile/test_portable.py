"""Functions in C against torch: traced on zeros, and then run on other inputs."""

import numpy as np
import pytest
import torch
from c_programs import run_c
from torch import nn
from torch.nn import functional as F

from rlrun.compile.portable.function import write_function
from rlrun.compile.recording import Unrecordable


def write(operations, shape):
    given, blank = torch.zeros(shape), torch.zeros(shape)
    with torch.no_grad():
        sizes = [each(blank.clone()).numel() for each in operations.values()]
    found = torch.zeros(sum(sizes))

    def function():
        for operation, part in zip(operations.values(), found.split(sizes), strict=True):
            part.copy_(operation(given.clone()).flatten())

    return write_function(function, {"given": given, "found": found}, "f"), sizes


def check(operations, shape, ways=("gcc",)):
    source, sizes = write(operations, shape)
    x = 2 * torch.randn(shape, generator=torch.Generator().manual_seed(1))
    program = f"""
#include <math.h>
#include <stdint.h>
#include <stdio.h>
{source.definitions}
static struct {{ {source.members} }} space, *work = &space;
static float given[{x.numel()}], found[{sum(sizes)}];
int main(void) {{
  if (!fread(given, sizeof given, 1, stdin)) return 1;
  {source.body}
  return !fwrite(found, sizeof found, 1, stdout);
}}
"""
    for way in ways:
        found = torch.tensor(np.frombuffer(run_c(program, x.numpy().tobytes(), way), "float32"))
        for (name, operation), part in zip(operations.items(), found.split(sizes), strict=True):
            wanted = operation(x.clone()).detach().flatten().float()
            torch.testing.assert_close(
                part,
                wanted,
                rtol=2e-5,
                atol=2e-5,
                equal_nan=True,
                msg=lambda x, n=name: f"{n}: {x}",
            )


def layers(*modules):
    """Give each module weights and statistics that are not its plain first ones."""
    for module in modules:
        for tensor in (*module.parameters(), *module.buffers()):
            if tensor.is_floating_point():
                tensor.data += 0.1 * torch.rand(tensor.shape)
    return {f"{number} {module}": module.eval() for number, module in enumerate(modules)}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_activations_and_arithmetic():
    names = (
        "ReLU ReLU6 ELU SELU CELU GELU SiLU Mish Softplus Softsign Hardtanh Hardswish Hardsigmoid"
    )
    names += " LeakyReLU PReLU Tanh Sigmoid LogSigmoid Tanhshrink GLU"
    functions = "floor ceil round trunc erf tan atan asinh sin cos log2 log1p sqrt sign frac isinf"
    operations = layers(*(getattr(nn, name)() for name in names.split()), nn.GELU("tanh"))
    operations |= layers(nn.ReLU6(inplace=True), nn.Mish(inplace=True), nn.Softmax(1), nn.Dropout())
    operations |= {name: getattr(torch, name) for name in functions.split()}
    operations |= {
        "powers": lambda x: x.abs() ** 1.7 + 2**x + x**4,
        "remainders": lambda x: x % 1.5 + (3 * x).long() % 4 + x // 0.7,
        "angle": lambda x: torch.atan2(x[0], x[1]),
        "norms": lambda x: F.normalize(x) + x.norm(1, dim=1, keepdim=True) + x.std(0),
        "nan": lambda x: x.log().nan_to_num(7.0) + x.log().amax(1, True).isnan(),
        "extremes": lambda x: x.argmax(1) + x.long().amin(1) + (x > 3).any(1) + (x > -4).all(),
        "logsumexp": lambda x: x.logsumexp(1) + x.cumsum(1).mean(1),
        "double": lambda x: (x.double() * 1e-3).exp(),
        "distances": lambda x: (x[:, None] - x).square().sum(2),
    }
    check(operations, (3, 40), ("gcc", "clang", "c++"))


def test_indexing_and_changes_in_place():
    table, order = nn.Embedding(9, 5), torch.tensor([4, 0, -1, 2])

    def ids(x):
        return x.abs().long().clamp(max=4)

    def assign(x):
        x[:, [1, 3]] = 0
        x[0, ids(x)[1, 0, :1]] = x[1, 4]
        return x.index_add(1, order.abs() % 3, x[:, :4])

    def among_constants(x):
        filled = torch.arange(20.0)
        before = x[0, 0, 0] * filled
        filled.mul_(2)[3:9] = x[0, 0]
        x[x > 1] = -5
        return torch.cat([before, filled, x.flatten()])

    operations = {
        "embedding": lambda x: table(ids(x)),
        "constant indices": lambda x: x[:, order] + x.index_select(1, order.abs()),
        "own indices": lambda x: x[:, ids(x)[0, 0] - 5, ids(x)[1, 1]],
        "indices apart": lambda x: x[ids(x)[0, 0] % 2, :, ids(x)[1, 1]],
        "gather": lambda x: x.transpose(0, 2).gather(1, ids(x).transpose(0, 2)[:3, :2]),
        "one-hot": lambda x: (
            F.one_hot(ids(x), 5) + torch.zeros(2, 5, 6, 5).scatter_(3, ids(x)[..., None], 2)
        ),
        "moves": lambda x: x.flip(1).roll(2, 2).repeat(1, 2, 1).tril(),
        "pads": lambda x: F.pad(F.pad(x, (2, 1), "reflect"), (-1, 3, 1, 0), value=0.5),
        "assignments": assign,
        "scatters": lambda x: x.scatter_add(1, ids(x)[:, :3], x) + x.scatter(2, ids(x)[..., :1], x),
        "products": lambda x: x.prod(1).sum() + torch.cdist(x[0], x[1]),
        "among constants": among_constants,
    }
    check(operations, (2, 5, 6), ("gcc", "clang"))


def test_layers_for_images():
    operations = layers(
        nn.Conv2d(4, 37, 3, stride=2, padding=1),
        nn.Conv2d(4, 8, (3, 2), dilation=2, groups=2, padding=(2, 0)),
        nn.Conv2d(4, 3, 4, padding="same", padding_mode="circular", bias=False),
        nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 5, 5, 3, 2), nn.MaxPool1d(2), nn.BatchNorm1d(5)),
        nn.Sequential(nn.Unflatten(1, (2, 2)), nn.Conv3d(2, 3, 2)),
        nn.BatchNorm2d(4),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm2d(4),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        nn.AdaptiveAvgPool2d(1),
        nn.AdaptiveAvgPool2d((4, 3)),
        nn.Upsample(scale_factor=2),
        nn.Upsample((5, 7), mode="bilinear"),
    )
    check(operations, (1, 4, 9, 10))


def test_layers_for_sequences():
    lstm, gru = nn.LSTM(8, 6, 2, batch_first=True, bidirectional=True), nn.GRU(8, 6)
    attention = nn.MultiheadAttention(8, 2, batch_first=True).eval()
    operations = layers(
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, activation="gelu"),
        nn.utils.parametrizations.weight_norm(nn.Linear(8, 70)),
        nn.utils.parametrizations.spectral_norm(nn.Linear(8, 32)),
        nn.RMSNorm(8),
    )
    operations |= {
        "lstm": lambda x: lstm(x)[0],
        "gru": lambda x: gru(x)[0],
        "padded": lambda x: attention(x, x, x, key_padding_mask=x[..., 0] > 1)[0],
        "causal": lambda x: F.scaled_dot_product_attention(
            x[None], x[None], x[None], is_causal=True
        ),
        "many products": lambda x: x.view(40, 1, 1) @ x.view(40, 1, 1),
    }
    check(operations, (1, 5, 8))


def test_work_on_weights_alone_is_done_once():
    weights = torch.randn(4, 4)
    source, _ = write({"": lambda x: x @ torch.linalg.inv(weights) * weights.sum().item()}, (1, 4))
    assert source.constant_bytes == 64


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        (
            lambda x: x.sort().values + x.median(),
            "no C form for torch's sort .*test_portable.py, line .*, median",
        ),
        (lambda x: x + torch.rand(4), r"draws random numbers \(rand\)"),
        (lambda x: x if x.sum() > 0 else -x, "depends on a tensor's values"),
        (lambda x: x.half() * 2, "float16"),
    ],
)
def test_what_has_no_c_form_is_named(operation, cause):
    with pytest.raises(Unrecordable, match=cause):
        write({"": operation}, (1, 4))
