"""Steps that are split into parts, and the threads that share those."""

import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch
from helpers import plan_for, policy_bytes, tiny, train
from random_programs import splitting_everything, try_programs

from rlrun.compile.library import Library
from rlrun.compile.native.function import NativeFunction
from rlrun.compile.native.graph import Split
from rlrun.nets.layers import mlp
from rlrun.system import machine

LARGE = {"algo__hidden": [256, 256], "algo__batch_size": 256}


def gradients(threads):
    """A compiled function that gives the gradients of a network, and torch's for the same rows."""
    torch.manual_seed(0)
    network, inputs = mlp(20, [256, 256], 3), torch.zeros(512, 20)
    outputs = [torch.zeros_like(each) for each in network.parameters()]

    def plainly(rows):
        return torch.autograd.grad(network(rows).square().mean(), [*network.parameters()])

    torch.set_num_threads(threads)
    try:
        native = NativeFunction(
            lambda: [x.copy_(y) for x, y in zip(outputs, plainly(inputs), strict=True)],
            [inputs],
            outputs,
        )
    finally:
        torch.set_num_threads(1)
    native.link(Library(native.kernels).build())
    return native, plainly


def rows(count):
    return torch.randn(count, 512, 20, generator=torch.Generator().manual_seed(1))


def are_equal(first, second):
    return all(map(torch.equal, first, second))


def test_any_number_of_threads_gives_the_same_bits_and_torchs_values():
    (alone, plainly), batches = gradients(1), rows(20)
    assert any(isinstance(step, Split) for step in alone._steps)
    wanted = alone.run([batches])
    torch.testing.assert_close([each[-1] for each in wanted], plainly(batches[-1]))
    for threads in (2, 3, 40):  # More than there are cores, or parts.
        assert are_equal(gradients(threads)[0].run([batches]), wanted)


def test_two_of_a_programs_threads_can_use_one_library_at_once():
    natives, batches = [gradients(2)[0] for _ in range(2)], rows(50)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda native: native.run([batches]), natives)
    assert are_equal(first, second) and are_equal(first, gradients(1)[0].run([batches]))


def test_helpers_end_when_they_are_idle_and_come_back():
    def ids():
        return {thread.id for thread in psutil.Process().threads()}

    (native, _), batches = gradients(3), rows(2)
    time.sleep(1.5)  # Those of other tests may still be there.
    before, first = ids(), native.run([batches])
    helpers = ids() - before
    time.sleep(2.5)
    assert helpers and not helpers & ids()
    assert are_equal(native.run([batches]), first)


def test_random_programs_agree_with_torch_when_every_step_is_split():
    with splitting_everything() as splits:
        outcomes = try_programs(range(100, 140))
    assert [each for each in outcomes if each.verdict == "wrong"] == []
    assert splits.call_count > 100


def test_a_compiled_run_has_the_same_bits_with_any_number_of_threads():
    runs = [train(**LARGE, compile=True, threads=threads, steps=80) for threads in (1, 3)]
    assert policy_bytes(runs[0]) == policy_bytes(runs[1])


@pytest.mark.parametrize(
    ("changes", "threads", "cpus"),
    [
        ({}, 1, 1),
        ({"algo__hidden": [128, 128], "algo__batch_size": 128}, 4, 1),
        (LARGE, 4, 4),
        (LARGE | {"threads": 2}, 2, 2),
        (LARGE | {"compile": False}, 1, 1),
        (LARGE | {"compile": False, "algo__hidden": [512, 512]}, 4, 4),
    ],
)
def test_auto_threads_and_the_cpus_that_a_sweep_keeps_free(changes, threads, cpus, monkeypatch):
    monkeypatch.setattr(machine, "cpu_allowance", lambda: 8)
    plan = plan_for(tiny(**{"threads": "auto", "compile": True} | changes))
    assert (plan.config.threads, plan.cpus) == (threads, cpus)
