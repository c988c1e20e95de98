"""Seeded random programs of torch's operations, and their comparison with the compiled ones."""

import functools
import random
import warnings
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import torch
from torch.nn import functional as F

from rlrun.compile.library import Library
from rlrun.compile.native import splitting
from rlrun.compile.native.function import NativeFunction

SIDES = [1, 1, 2, 3, 3, 4, 5, 7, 8, 16, 17, 33]
DTYPES = [torch.float32] * 12 + [torch.float64, torch.float64, torch.int64, torch.int32, torch.bool]
DTYPES += [torch.uint8, torch.float16, torch.bfloat16, torch.complex64]


def dim(r, x):
    return r.randrange(-x.ndim, x.ndim) if x.ndim else 0


def dims(r, x):
    return tuple(r.sample(range(x.ndim), r.randint(1, x.ndim))) if x.ndim else ()


def order(r, x):
    return r.sample(range(x.ndim), x.ndim)


def number(r):
    return r.choice([0, 1, 2, -1, 3, 0.5, -0.25, 1.5, True])


def keep(r):
    return r.random() < 0.5


def part(r, x):
    def one(side):
        start = r.randrange(side) if side else 0
        return r.choice([slice(None), slice(start, None), slice(0, start + 1, 2), start, None])

    return tuple(one(side) for side in x.shape[: r.randint(0, x.ndim)])


def places(r, x, along, count):
    return torch.tensor([r.randrange(x.shape[along]) for _ in range(count)])


def positive(x):
    return x.abs() + 0.5


def convolved(r, x, y):
    image, side = x.reshape(*[1] * (4 - x.ndim), *x.shape), r.randint(1, 3)
    count = (filters := r.choice([1, 3, 16])) * image.shape[1] * side * side
    weight = y.flatten().repeat(count)[:count].view(filters, -1, side, side)
    options = {"stride": r.randint(1, 2), "padding": r.randint(0, 2), "dilation": r.randint(1, 2)}
    return F.conv2d(image, weight, weight[:, 0, 0, 0] if keep(r) else None, **options)


# Each takes a generator and two tensors. A step that torch refuses is left out of its program.
VIEWS = [
    lambda r, x, y: x.permute(order(r, x)),
    lambda r, x, y: x.transpose(dim(r, x), dim(r, x)),
    lambda r, x, y: x[part(r, x)],
    lambda r, x, y: x[part(r, x)],
    lambda r, x, y: x.reshape(-1),
    lambda r, x, y: x.reshape(x.shape[::-1]),
    lambda r, x, y: x.flatten(x.ndim // 2),
    lambda r, x, y: x.unsqueeze(dim(r, x)),
    lambda r, x, y: x.squeeze(),
    lambda r, x, y: x.expand(2, *x.shape),
    lambda r, x, y: x.diagonal(r.randint(-1, 1)),
    lambda r, x, y: x.unfold(dim(r, x), 2, 1),
    lambda r, x, y: x.chunk(2, dim(r, x))[-1],
    lambda r, x, y: x.unbind(dim(r, x))[0],
    lambda r, x, y: x.contiguous(),
    lambda r, x, y: x.contiguous(memory_format=torch.channels_last),
    lambda r, x, y: x.detach(),
    lambda r, x, y: x.to(r.choice(DTYPES)),
    lambda r, x, y: x.float(),
    lambda r, x, y: x[..., :0],
]
ELEMENTWISE = [
    lambda r, x, y: getattr(x, r.choice(["tanh", "sigmoid", "sin", "cos", "neg", "abs"]))(),
    lambda r, x, y: getattr(x, r.choice(["relu", "sign", "square", "clone", "floor", "erf"]))(),
    lambda r, x, y: getattr(positive(x), r.choice(["log", "sqrt", "rsqrt", "reciprocal"]))(),
    lambda r, x, y: getattr(x.clamp(-0.9, 3), r.choice(["exp", "expm1", "log1p"]))(),
    lambda r, x, y: r.choice([F.gelu, F.silu, F.elu, F.softplus, F.leaky_relu, F.mish])(x),
    lambda r, x, y: getattr(x, r.choice(["add", "sub", "mul"]))(r.choice([y, y, number(r)])),
    lambda r, x, y: getattr(x, r.choice(["add", "sub", "mul"]))(y),
    lambda r, x, y: getattr(x, r.choice(["lt", "ge", "eq", "ne"]))(r.choice([y, number(r)])),
    lambda r, x, y: getattr(x, r.choice(["maximum", "minimum", "logical_and", "logical_or"]))(y),
    lambda r, x, y: r.choice([x & y, x | y, ~x, x ^ y]),
    lambda r, x, y: number(r) - x,
    lambda r, x, y: torch.add(x, y, alpha=number(r)),
    lambda r, x, y: x / r.choice([positive(y), 3, -0.5]),
    lambda r, x, y: x % r.choice([3, -2]),
    lambda r, x, y: positive(x) ** r.choice([1, 2, 3, 0.5, -1, -2, 1.7, 0]),
    lambda r, x, y: x.clamp(*r.choice([(-1, 1), (0.2, None), (None, 2), (y, None), (1, -1)])),
    lambda r, x, y: torch.where(x > 0, r.choice([x, number(r)]), r.choice([y, number(r)])),
    lambda r, x, y: x.masked_fill(y > 0, number(r)),
    lambda r, x, y: x.lerp(y, r.choice([0.1, 0.7, y.sigmoid()])),
    lambda r, x, y: torch.addcmul(x, y, x, value=number(r)),
    lambda r, x, y: torch.full_like(x, number(r)) + x.new_ones(()),
    lambda r, x, y: x * torch.arange(x.shape[-1]),
    lambda r, x, y: F.dropout(x, 0.3),
]
REDUCTIONS = [
    lambda r, x, y: getattr(x, r.choice(["sum", "mean", "amax", "amin"]))(dims(r, x), keep(r)),
    lambda r, x, y: getattr(x, r.choice(["sum", "mean", "max", "min", "norm", "argmax"]))(),
    lambda r, x, y: x.sum(dim(r, x), dtype=r.choice(DTYPES)),
    lambda r, x, y: x.var(dims(r, x), correction=r.randint(0, 1), keepdim=keep(r)),
    lambda r, x, y: x.std(dims(r, x), correction=r.randint(0, 1), keepdim=keep(r)),
    lambda r, x, y: x.norm(r.choice([1, 2]), dim(r, x), keep(r)),
    lambda r, x, y: r.choice([x.max, x.min])(dim(r, x), keep(r))[r.randint(0, 1)],
    lambda r, x, y: r.choice([x.argmax, x.argmin])(dim(r, x), keep(r)),
    lambda r, x, y: r.choice([x.softmax, x.log_softmax, x.logsumexp, x.cumsum])(dim(r, x)),
    lambda r, x, y: F.normalize(x, dim=dim(r, x)),
    lambda r, x, y: r.choice([F.mse_loss, F.huber_loss, F.smooth_l1_loss])(
        x, y, reduction=r.choice(["none", "mean", "sum"])
    ),
]
NORMS = [
    lambda r, x, y: F.layer_norm(x, x.shape[r.randrange(x.ndim) :]),
    lambda r, x, y: F.layer_norm(x, y.shape, y, y if keep(r) else None),
]
JOINING = [
    lambda r, x, y: x @ y.mT,
    lambda r, x, y: x.mT @ y,
    lambda r, x, y: x @ y,
    lambda r, x, y: F.linear(x, y, y[:, 0]),
    lambda r, x, y: torch.einsum("...i,...i->...", x, y),
    lambda r, x, y: F.scaled_dot_product_attention(x, y, y),
    convolved,
    lambda r, x, y: torch.cat([x, y, x][: r.randint(1, 3)], dim(r, x)),
    lambda r, x, y: torch.stack([x, y], dim(r, x)),
    lambda r, x, y: x.repeat(*(r.randint(1, 2) for _ in x.shape)),
    lambda r, x, y: r.choice([x.flip(dims(r, x)), x.roll(1, dim(r, x)), x.tril()]),
    lambda r, x, y: F.pad(x, (1, 2), value=number(r)),
    lambda r, x, y: x.index_select(along := dim(r, x), places(r, x, along, 3)),
    lambda r, x, y: x.gather(along := dim(r, x), y.argmax(along, True) % x.shape[along]),
    lambda r, x, y: x[range(len(x)), y.flatten(1).argmax(1) % x.shape[1]],
    lambda r, x, y: F.one_hot(x.argmax(-1), x.shape[-1]),
    lambda r, x, y: x.sort(dim(r, x)).values,
]
IN_PLACE = [
    lambda r, x, y: getattr(x, r.choice(["add_", "sub_", "mul_", "copy_"]))(y),
    lambda r, x, y: getattr(x, r.choice(["add_", "mul_", "fill_", "clamp_min_"]))(number(r)),
    lambda r, x, y: getattr(x, r.choice(["relu_", "tanh_", "neg_", "zero_", "abs_"]))(),
    lambda r, x, y: x[part(r, x)].mul_(-2),
    lambda r, x, y: x.reshape(-1).add_(1),
    lambda r, x, y: x.__setitem__(part(r, x), r.choice([number(r), y.sum()])) or x,
    lambda r, x, y: x.masked_fill_(y > 0, number(r)),
    lambda r, x, y: x.lerp_(y, 0.3),
    lambda r, x, y: x.sub_(x.mean(dim(r, x), keepdim=True)),
    lambda r, x, y: x.index_add_(0, places(r, x, 0, len(y)), y),
    lambda r, x, y: x.transpose_(0, -1),
    lambda r, x, y: torch.mul(y, 2, out=x) if x.shape == y.shape else None,
]
OPERATIONS = [*VIEWS, *ELEMENTWISE, *REDUCTIONS, *NORMS, *JOINING, *IN_PLACE, *IN_PLACE]
_MOST_VALUES = 20_000


class Program:
    """A function of three tensors that returns all it computes, and the gradients of that."""

    def __init__(self, seed):
        self.seed, r = seed, random.Random(seed)
        shape = [r.choice(SIDES) for _ in range(r.choice([1, 2, 2, 2, 3, 3, 4]))]
        while torch.Size(shape).numel() > _MOST_VALUES // 8:
            shape[shape.index(max(shape))] //= 2
        narrow = [r.choice([1, side]) for side in shape][r.randrange(len(shape)) :]
        self.fields = [
            (shape, torch.float32),
            (shape, r.choice(DTYPES)),
            (narrow, r.choice(DTYPES)),
        ]
        self.steps, self.has_gradients, length = [], False, r.randint(4, 14)
        while len(self.steps) < length:
            known = 3 + len(self.steps)
            first = r.choice([known - 1, r.randrange(known)])
            self.steps.append((r.choice(OPERATIONS), r.random(), first, r.randrange(known)))
            if not self._works():
                self.steps.pop()
        self.has_gradients = True
        self.has_gradients = self._works()

    def inputs(self, number):
        generator = torch.Generator().manual_seed(number)
        wide = (
            torch.randn(shape, generator=generator, dtype=torch.complex64) * 1.4
            for shape, _ in self.fields
        )
        return [
            x if dtype.is_complex else _from_floats(x.real, dtype)
            for x, (_, dtype) in zip(wide, self.fields, strict=True)
        ]

    def __call__(self, *inputs, shake=lambda x: x):
        leaves = [x.detach().requires_grad_(self.has_gradients and _is_real(x)) for x in inputs]
        pool = [x.clone() for x in leaves]
        for operation, seed, first, second in self.steps:
            x, y = pool[first], pool[second]
            if operation in IN_PLACE:
                _refuse_overlap(x, y)
            if operation in NORMS:  # Of equal values, they magnify the mean's rounding 300 times.
                x = shake(x)
            pool.append(operation(random.Random(seed), x, y))
        if not self.has_gradients:
            return pool
        weighed = (x * torch.linspace(-1, 2, x.numel()).view(x.shape) for x in pool[3:])
        loss = sum(x.sum() for x in weighed if x.requires_grad and _is_real(x))
        learned = [x for x in leaves if x.requires_grad]
        return [*pool, *torch.autograd.grad(loss, learned, materialize_grads=True)]

    def _works(self):
        try:
            results = self(*self.inputs(0))
        except Exception:
            return False
        return all(
            isinstance(x, torch.Tensor) and x.numel() <= _MOST_VALUES and x.isfinite().all()
            for x in results
        )


def _is_real(x):
    return x.is_floating_point()


def _from_floats(x, dtype):
    if dtype.is_floating_point or dtype == torch.bool:
        return (x > 0 if dtype == torch.bool else x.to(dtype)).contiguous()
    return (3 * (x.abs() if dtype == torch.uint8 else x)).to(dtype).contiguous()


def _refuse_overlap(x, y):
    """torch leaves it undefined what a write does to memory that it also reads or repeats."""
    extent = 1
    for stride, side in sorted((a, b) for a, b in zip(x.stride(), x.shape, strict=True) if b > 1):
        if stride < extent:
            raise ValueError("The target overlaps itself.")
        extent = stride * side
    if y is not x and y.untyped_storage() is x.untyped_storage():
        raise ValueError("The operand may overlap the target.")


class Outcome(NamedTuple):
    seed: int
    verdict: str  # "native", "partly native" (some operations are torch's), "refused" or "wrong"
    detail: str = ""


@contextmanager
def splitting_everything():
    """Split even these small programs, for three threads. Yield a mock that counts the splits."""
    least = {"_CYCLES_WORTH_SPLITTING": 2, "_LEAST_ROWS": 2, "_LEAST_COLUMNS": 2}
    with (
        mock.patch.multiple(splitting, **least),
        mock.patch.object(torch, "get_num_threads", lambda: 3),
        mock.patch.object(splitting, "_apply", wraps=splitting._apply) as splits,
    ):
        yield splits


def try_programs(seeds):
    """Trace each on some inputs, build one library for all, and compare them on other inputs."""
    traced, outcomes = [], []
    with warnings.catch_warnings(action="ignore"):
        for program in map(Program, seeds):
            try:
                traced.append((program, _trace(program)))
            except Exception as reason:  # A run then goes on uncompiled, whatever it was.
                outcomes.append(Outcome(program.seed, "refused", repr(reason)))
        kernels = [*dict.fromkeys(body for _, native in traced for body in native.kernels)]
        library = Library(kernels).build()
        for program, native in traced:
            native.link(library, kernels)
            problem = _difference(program, native, 1) or _difference(program, native, 2)
            verdict = "wrong" if problem else "partly native" if native.left_to_torch else "native"
            outcomes.append(Outcome(program.seed, verdict, problem or ""))
    return outcomes


def _trace(program):
    inputs = program.inputs(0)
    outputs = [torch.zeros(x.shape, dtype=x.dtype) for x in program(*inputs)]

    def write_outputs():
        for output, value in zip(outputs, program(*inputs), strict=True):
            output.copy_(value.detach())

    return NativeFunction(write_outputs, inputs, outputs)


def _difference(program, native, number):
    def seeded(function, *inputs):
        torch.manual_seed(number)
        return [x.detach().to(torch.complex128) for x in function(*inputs)]

    def shaken(x, seed):
        noise = torch.randn(x.shape, generator=torch.Generator().manual_seed(seed))
        return (x * (1 + 3 * torch.finfo(x.dtype).eps * noise)).to(x.dtype) if _is_real(x) else x

    inputs = program.inputs(number)
    got = seeded(lambda *given: [x[0] for x in native.run([x[None] for x in given])], *inputs)
    wanted = seeded(program, *inputs)
    # Where rounding is magnified, as by a difference of near values, torch's own result moves.
    shakes = [functools.partial(shaken, seed=seed) for seed in range(4)]
    others = [seeded(functools.partial(program, shake=f), *map(f, inputs)) for f in shakes]
    has_halves = any(x.dtype in (torch.float16, torch.bfloat16) for x in program(*inputs))
    for place, (ours, theirs, *moved) in enumerate(zip(got, wanted, *others, strict=True)):
        if not theirs.numel():
            continue
        size = theirs.abs().nan_to_num(0, 0, 0)
        spread = torch.stack([(x - theirs).abs() for x in moved]).nan_to_num(torch.inf).max()
        allowed = (0.01 if has_halves else 1e-4) * (size + size.mean() + 0.1) + 10 * spread
        is_same = ((ours - theirs).abs() <= allowed) | ~(ours.isfinite() | theirs.isfinite())
        if not is_same.all():
            return f"result {place}: {ours[~is_same][0]} where torch has {theirs[~is_same][0]}"
    return None
