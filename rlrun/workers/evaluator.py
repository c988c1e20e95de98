"""Playing a policy on fixed seeds, to score it or to record it."""

import itertools
import math
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlrun.core.heartbeat import Heartbeat
from rlrun.core.seeds import Stream, derive, generator
from rlrun.core.spec import Arrays
from rlrun.envs.camera import Camera
from rlrun.envs.environment import Environment, Row, Task
from rlrun.policy.network import PolicyNetwork, load_arrays
from rlrun.policy.player import Player
from rlrun.reporting.video import HIGHEST_FPS, write_video


class Scores(NamedTuple):
    episodes: list[dict[str, float]]
    cut: int  # Episodes that reached `eval.max_steps`.

    def summary(self) -> dict[str, float]:
        returns = [episode["return"] for episode in self.episodes]
        summary = {
            "mean_return": float(np.mean(returns)),
            "std_return": float(np.std(returns)),
            "mean_length": float(np.mean([episode["length"] for episode in self.episodes])),
            "episodes": len(returns),
        }
        if any("success" in episode for episode in self.episodes):
            summary["success_rate"] = float(np.mean([e.get("success", 0) for e in self.episodes]))
        return summary


class Evaluator:
    def __init__(self, heartbeat: Heartbeat | None, task: Task, render: bool = False) -> None:
        self._task, self._heartbeat = task, heartbeat or nullcontext()
        self._env = Environment(
            task, derive(task.config.seed, Stream.EVALUATION, 1), heartbeat, render
        )
        self._network = PolicyNetwork(task.config, task.spec)
        self._player = Player(self._network, 1)  # Only one, since torch never frees a trace.
        self.rows: list[Row] | None = None  # Set it to a list to have every row kept there.

    def evaluate(self, weights: Arrays, episodes: int, seed: int, sample: bool = False) -> Scores:
        for _ in self._play(weights, episodes, seed, sample):
            pass
        return self._played

    def record(
        self,
        weights: Arrays,
        path: Path,
        width: int,
        seconds: float | None,
        episodes: int,
        seed: int,
        sample: bool = False,
    ) -> Scores:
        """Write episodes as a GIF or MP4 in real time. Only frames that it keeps are rendered."""
        config, simulator = self._task.config, self._env.simulator
        rate = (getattr(simulator, "metadata", {}).get("render_fps") or 30) / config.action_repeat
        fps = min(rate, HIGHEST_FPS)
        camera = Camera(simulator, width, view=config.obs.camera)

        def frame() -> np.ndarray:
            with self._heartbeat:
                return camera.frame()

        steps = enumerate(self._play(weights, episodes, seed, sample))
        frames = (frame() for n, _ in steps if (n * fps) // rate > ((n - 1) * fps) // rate)
        write_video(itertools.islice(frames, seconds and math.ceil(seconds * fps)), fps, path)  # type: ignore[arg-type]
        return self._played

    def close(self) -> None:
        self._env.close()

    def _play(self, weights: Arrays, episodes: int, seed: int, sample: bool) -> Iterator[None]:
        """Yields at each state reached."""
        load_arrays(self._network, weights)
        self._played = Scores([], 0)
        player, env, limit = self._player, self._env, self._task.config.eval.max_steps
        for episode in range(episodes):
            rng = generator(seed, Stream.EVALUATION, 2, episode) if sample else None
            row = env.reset(derive(seed, Stream.EVALUATION, 0, episode))
            while True:
                if self.rows is not None:
                    self.rows.append(row)
                yield
                if row["last"] or row["t"] >= limit:
                    break
                player.see(0, row)
                actions = player.act(rng)
                row = env.step(actions[0], self._task.spec.action.decode(actions)[0])
            played = self._played
            self._played = Scores([*played.episodes, env.summary()], played.cut + (not row["last"]))
