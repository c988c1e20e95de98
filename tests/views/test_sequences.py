"""Sequences against a naive twin, and memory along them against memory along an episode."""

import itertools

import numpy as np
import pytest
import torch
from helpers import ROOT, TASKS, plan_for, tiny, train
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._pytree import tree_map

import rlrun
from rlrun import algos, parts
from rlrun.cli import export
from rlrun.envs.batch import join
from rlrun.envs.opening import open_batch
from rlrun.replay.rings import Rings
from rlrun.workers.replay_source import Source

TANK = f"{ROOT}/tests/viewed_envs.py:Tank"
GAMMA = 0.5


def fill(replay, writer, lengths):
    """Add episodes that terminate, or are truncated, in turn. Return their steps as dicts."""
    steps = []
    for episode, length in enumerate(lengths):
        for t in range(length):
            seen, ends = 1000.0 * writer + 20 * episode + t, t == length - 1
            step = {"observation": seen, "next_observation": seen + 1, "reward": seen + 0.5}
            step |= {
                "terminated": ends and episode % 2 == 0,
                "truncated": ends and episode % 2 == 1,
            }
            replay.add(writer=writer, **step)
            steps.append(step)
    return steps


def naive_sequence(steps, start, burn_in, length, n_step):
    places = [(start + offset) % len(steps) for offset in range(-burn_in, length)]
    follows = [
        later == earlier + 1 and steps[earlier]["next_observation"] == steps[later]["observation"]
        for earlier, later in itertools.pairwise(places)
    ]
    rows = []
    for at, place in enumerate(places):
        count = 1
        while count < n_step and at + count < len(places) and follows[at + count - 1]:
            count += 1
        summed = steps[place : place + count]
        rows.append(
            {
                "observation": steps[place]["observation"],
                "next_observation": summed[-1]["next_observation"],
                "reward": sum(GAMMA**k * step["reward"] for k, step in enumerate(summed)),
                "discount": GAMMA**count * (not summed[-1]["terminated"]),
                "first": at == 0 or not follows[at - 1],
            }
        )
    return {name: [row[name] for row in rows] for name in rows[0]}


@given(
    episodes=st.lists(st.lists(st.integers(1, 12), min_size=1, max_size=6), min_size=1, max_size=2),
    ring=st.integers(4, 40),
    burn_in=st.integers(0, 4),
    length=st.integers(1, 9),
    n_step=st.integers(1, 4),
    prioritized=st.booleans(),
)
def test_sequences_agree_with_a_list_of_steps(episodes, ring, burn_in, length, n_step, prioritized):
    options = {"sequence": length, "burn_in": burn_in, "n_step": n_step, "prioritized": prioritized}
    replay = rlrun.Replay(ring * len(episodes), writers=len(episodes), gamma=GAMMA, **options)
    added = [fill(replay, writer, lengths) for writer, lengths in enumerate(episodes)]
    held = set(replay.all()["observation"].tolist())
    batch = replay.sample(20, seed=0)
    for row, start in enumerate(batch["observation"][:, burn_in]):
        steps = [step for step in added[int(start // 1000)] if step["observation"] in held]
        place = [step["observation"] for step in steps].index(start)
        for name, values in naive_sequence(steps, place, burn_in, length, n_step).items():
            assert batch[name][row].tolist() == pytest.approx(values), name


def test_every_step_is_in_equally_many_sequences():
    replay = rlrun.Replay(100, sequence=6, burn_in=2)
    fill(replay, 0, [1, 9, 3])
    batch = replay.sample(13, replace=False, seed=0)
    assert np.unique(batch["observation"][:, 2:], return_counts=True)[1].tolist() == [6] * 13


def test_a_sequences_priority_is_mostly_its_largest_error():
    replay = rlrun.Replay(100, sequence=2, prioritized=True, alpha=1)
    fill(replay, 0, [2])
    replay.update_priorities(replay.all()["id"], [[1, 1], [0, -10]])
    batch = replay.sample(2, replace=False, beta=1, seed=0)
    assert sorted(batch["weight"]) == pytest.approx([1 / 9.5, 1], rel=1e-4)


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_an_update_finds_the_features_that_acting_found(kind):
    """Its burn-in always reaches back to the start of these episodes of five steps."""
    lengths = {"replay__sequence": 7, "replay__burn_in": 4, "replay__n_step": 3}
    plan = plan_for(tiny(env=TANK, algo__recurrent=kind, obs__actor="all", **lengths))
    spec, encoder = plan.task.spec, plan.algorithms[0].actor.encoder
    played = open_batch(plan.task, [0]).play_at_random(0)
    rows, rings = join([next(played) for _ in range(60)])[1], Rings(spec.fields, 1, 100)
    rings.append(0, rows)
    (source := Source(plan.task, rings, 30, None)).open(rings.window)
    batch = tree_map(torch.from_numpy, source.draw(1, 1, np.random.default_rng(0)))

    def see(raw):  # The sensors come first, and tell the rows apart.
        parts = [raw["observation/sensors"], raw["observation/privileged"] / 100, raw["action"]]
        return {"vector": torch.cat([torch.as_tensor(x).flatten(1) for x in parts], dim=1)}

    acted, carry = {}, None
    for row, t in enumerate(rows["t"]):
        seen = see({name: values[row : row + 1] for name, values in rows.items()})
        features, carry = encoder.step(seen, carry if t else None)
        acted[features[0, 0].item()] = features[0]
    history = batch.history._replace(burn_in=see(batch.history.burn_in))
    batch = batch._replace(
        observation=see(batch.observation),
        next_observation=see(batch.next_observation),
        history=history,
    )
    for features in encoder.unroll(batch):
        expected = torch.stack([acted[first] for first in features[:, 0].tolist()])
        assert torch.allclose(features, expected, atol=1e-6)


def test_memory_names_a_cue_in_episodes_shorter_than_a_sequence():
    settings = {"env": f"{TASKS}:Cue", "env_args.delay": 3, "algo": "dqn", "algo.recurrent": True}
    run = rlrun.train(
        **settings, steps=2500, threads=1, eval={"episodes": 20}, gif={"enabled": False}
    )
    assert run.score == 1


@pytest.mark.parametrize("algo", ["sac", "td3", "dqn"])
def test_the_policy_and_its_export_remember_until_they_are_reset(algo):
    noise = {"algo__noise": "ou"} if algo == "td3" else {}
    run = train(algo, algo__recurrent="lstm", algo__memory_size=4, runtime="inline", **noise)
    policy, seen = rlrun.load_policy(run), np.ones(4 if algo == "dqn" else 3, "float32")
    carries = []
    for resets in (True, False, True):
        if resets:
            policy.reset()
        policy.act(seen)
        carries.append(policy._player.carry.tolist())
    assert carries[0] == carries[2] != carries[1]
    assert np.isfinite(rlrun.load_agent(run).value(seen))
    export.run([str(run.path), "out=policy.onnx"])  # Which compares three steps with the policy's.


@pytest.mark.parametrize("algo", ["bc", "iql"])
def test_a_clone_with_memory_learns_offline_and_warm_starts_sac(algo):
    source = train(runtime="inline")
    memory = {"algo__recurrent": True, "algo__memory_size": 4, "runtime": "inline"}
    clone = train(algo, offline=True, replay__load=source.path, steps=20, compile=True, **memory)
    assert "uncompiled" not in (clone.path / "train.log").read_text()
    run = train(init_from=clone.path, steps=20, runtime="inline")
    cloned, started = (rlrun.load_policy(x).network.actor.encoder.memory for x in (clone, run))
    assert torch.equal(cloned.cell.weight_hh, started.cell.weight_hh)


def test_the_memory_learns_at_its_share_of_the_rate():
    settings = tiny(algo__recurrent=True, algo__memory_lr_share=0.25, algo__lr=0.01)
    algorithm = plan_for(settings).algorithms[0]
    watched = [algorithm.actor.encoder.memory.cell.bias_ih, algorithm.critics.members[0][0].bias]
    before = [each.clone() for each in watched]
    algorithm.critic_optimizer.step(sum(each.sum() for each in watched))
    moves = [(old - new).mean().item() for old, new in zip(before, watched, strict=True)]
    assert moves == pytest.approx([0.0025, 0.01], rel=1e-3)


class Disturbs(algos.SAC):
    def actor_loss(self, batch, action, log_prob, value):
        self.actor(batch.observation | {"vector": batch.observation["vector"] + 1}, None, None)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (tiny(replay__sequence=8), "for off-policy algorithms with memory"),
        (tiny("ppo", algo__recurrent=True, replay__burn_in=2), "for off-policy algorithms"),
        (tiny("drq", algo__recurrent=True), "would hide all motion"),
        (tiny("dqn", env="rlrun/BitFlip-v0", algo__recurrent=True, replay__her="final"), "a goal"),
        (tiny(algo__name=Disturbs, algo__recurrent=True), "features depend on the past"),
    ],
)
def test_what_memory_cannot_serve_is_refused(settings, said):
    with pytest.raises((rlrun.InputError, rlrun.RunError), match=said):
        rlrun.train(**settings, runtime="inline")


def test_a_batch_of_single_steps_has_no_sequences():
    with pytest.raises(ValueError, match=r"parts\.Sequences"):
        parts.Batch(*[None] * 6).by_sequence()
