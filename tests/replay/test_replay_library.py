import multiprocessing
import os
import signal
import time

import numpy as np
import psutil
import pytest
from helpers import wait_until

from rlrun import InputError, Replay

FIELDS = {"observation": ((64,), "float64"), "action": ((), "int64")}
CONTEXT = multiprocessing.get_context("spawn")


def step(number, **more):
    return {
        "observation": np.full(64, number),
        "action": number,
        "reward": number,
        "next_observation": np.full(64, number + 1),
    } | more


def counted(capacity, count, **options):
    replay = Replay(capacity, **options)
    for number in range(count):
        replay.add(**step(number, terminated=number % 4 == 3))
    return replay


def write(replay, writer, count):
    for number in range(count):
        replay.add(writer=writer, **step(1_000_000 * writer + number, truncated=number % 50 == 49))


def hold_lock(replay, pipe):
    with replay._rings.lock:
        pipe.send("held")
        time.sleep(1000)


def test_reading_in_every_way():
    replay = counted(100, 10)
    assert len(replay) == 10 and not replay.is_full
    assert replay.all()["action"].tolist() == list(range(10))
    assert replay.last(3)["action"].tolist() == [7, 8, 9] and len(replay.last(99)["action"]) == 10
    assert replay[-7]["terminated"] and replay[[0, 5]]["next_observation"][:, 0].tolist() == [1, 6]
    assert sorted(replay.sample(10, replace=False)["action"]) == list(range(10))
    assert (replay.sample(50, seed=3)["id"] == replay.sample(50, seed=3)["id"]).all()
    assert [(e["return"], e["length"]) for e in replay.episodes()] == [(6, 4), (22, 4)]
    assert all(episode["duration"] > 0 for episode in replay.episodes())
    with pytest.raises(IndexError):
        replay[10]
    replay.clear()
    assert len(replay) == 0 and counted(10, 10).is_full


def test_a_batch_equals_its_steps_and_extra_fields_come_back():
    steps = [
        step(
            n * (1 + n // 5),
            terminated=n == 2,
            extra={"flag": n % 2 == 0},
            carry=[n],
            next_carry=[n + 1],
        )
        for n in range(8)
    ]
    one_by_one, at_once = Replay(9), Replay(9)
    for each in steps:
        one_by_one.add(**each)
    columns = {key: np.array([each[key] for each in steps]) for key in steps[0] if key != "extra"}
    at_once.extend(**columns, extra={"flag": np.arange(8) % 2 == 0})
    np.testing.assert_equal(one_by_one.all(), at_once.all())
    np.testing.assert_equal({key: at_once[-1][key] for key in steps[-1]}, steps[-1])


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"observation": np.zeros(3)}, "shape"),
        ({"action": 0.5}, "cannot hold"),
        ({"action": "left"}, "numbers"),
        ({"acton": 1}, "Did you mean action"),
        ({"writer": 1}, "out of range"),
    ],
)
def test_a_bad_step_is_refused_and_changes_nothing(bad, message):
    replay = counted(5, 7)
    before = replay.all()
    with pytest.raises(InputError, match=message):
        replay.add(**step(7) | bad)
    np.testing.assert_equal(replay.all(), before)


def test_sampling_too_much_is_refused():
    for replay in (Replay(10), Replay(10, FIELDS)):
        with pytest.raises(InputError, match="empty"):
            replay.sample(1)
    with pytest.raises(InputError, match="different steps"):
        counted(10, 3).sample(4, replace=False)


@pytest.mark.parametrize("capacity", [20, 100_000])
def test_priorities_are_sampled_at_their_stated_frequencies(capacity):
    replay = counted(capacity, 8, prioritized=True, alpha=0.5, seed=0)
    replay.update_priorities(replay.all()["id"], np.arange(1, 9) ** 2)
    replay.add(**step(8))  # It gets the highest so far.
    batch, priorities = replay.sample(50_000, beta=1), np.array([1, 2, 3, 4, 5, 6, 7, 8, 8])
    assert np.bincount(batch["action"]) / 50_000 == pytest.approx(priorities / 44, abs=0.006)
    np.testing.assert_allclose(batch["weight"], 1 / priorities[batch["action"]], rtol=1e-5)


@pytest.mark.parametrize("cleared", [False, True])
def test_feedback_on_a_step_that_is_gone_is_dropped(cleared):
    replay = counted(10, 8, prioritized=True)
    stale = replay.all()["id"]
    if cleared:
        replay.clear()
    write(replay, 0, 5 if cleared else 20)
    replay.update_priorities(stale, np.full(8, 1e9))
    assert (replay.sample(100)["weight"] == 1).all()


def test_saving_is_trimmed_and_loading_restores_all(tmp_path):
    replay = counted(100_000, 30, prioritized=True, n_step=2)
    replay.update_priorities(replay.all()["id"], np.arange(30))
    replay.save("deep/saved")
    assert os.path.getsize("deep/saved") < 30_000
    loaded = Replay.load("deep/saved")
    np.testing.assert_equal(loaded.sample(50, seed=0), replay.sample(50, seed=0))
    child = CONTEXT.Process(target=write, args=(loaded, 0, 5))
    child.start()
    child.join()
    assert len(loaded) == 35


@pytest.mark.parametrize("capacity", [9, 1000])
def test_filling_from_another_capacity_keeps_the_newest(capacity):
    source, target = counted(23, 40), Replay(capacity)
    target.fill_from(source)
    expected = source.all()["action"].tolist()
    assert target.all()["action"].tolist() == (expected if capacity == 1000 else expected[-7:])


def test_filling_casts_compressed_frames():
    source, target = (
        Replay(9, compress=True),
        Replay(9, {"observation": ((2, 2), "float32")}, compress=True),
    )
    source.add(observation=np.eye(2), reward=0, next_observation=np.eye(2) / 2)
    target.fill_from(source)
    assert target[0]["next_observation"].tolist() == [[0.5, 0], [0, 0.5]]


def test_four_writers_and_a_reader_never_show_a_torn_row():
    replay = Replay(120, FIELDS, writers=4, prioritized=True, seed=0)
    writers = [CONTEXT.Process(target=write, args=(replay, writer, 4000)) for writer in range(4)]
    for writer in writers:
        writer.start()
    wait_until(lambda: len(replay))
    seen = set()
    while any(writer.is_alive() for writer in writers):
        batch = replay.sample(64)
        numbers = batch["action"][:, None]
        assert (batch["observation"] == numbers).all() and (
            batch["next_observation"] == numbers + 1
        ).all()
        assert (batch["reward"] == batch["action"]).all()
        seen.update(batch["action"].tolist())
    assert [writer.exitcode for writer in writers] == [0] * 4 and len(seen) > 500 and replay.is_full


def test_the_lock_is_freed_when_its_holder_is_killed():
    replay, (ours, theirs) = counted(10, 3), CONTEXT.Pipe()
    holder = CONTEXT.Process(target=hold_lock, args=(replay, theirs))
    holder.start()
    assert ours.recv() == "held"
    os.kill(holder.pid, signal.SIGKILL)
    assert len(replay) == 3


def test_compressed_frames_take_only_the_memory_that_they_use():
    rng, replay = np.random.default_rng(0), Replay(500, compress=True)
    shared_before = psutil.Process().memory_info().shared
    for _ in range(30):  # The byte ring wraps around, too.
        frames = np.zeros((101, 100, 300), np.uint8)
        frames[:, :20] = rng.integers(256, size=(101, 20, 300))
        replay.extend(observation=frames[:-1], reward=np.zeros(100), next_observation=frames[1:])
    assert (replay.last(100)["next_observation"] == frames[1:]).all()
    assert psutil.Process().memory_info().shared - shared_before < 0.4 * 500 * frames[0].nbytes
