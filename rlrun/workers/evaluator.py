"""Playing a policy on fixed seeds, to score it or to record it."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlrun.core.errors import InputError
from rlrun.core.heartbeat import Heartbeat
from rlrun.core.seeds import Stream, derive, generator
from rlrun.core.spec import Arrays
from rlrun.envs.batch import EnvBatch, Episode, Rows
from rlrun.envs.camera import Camera
from rlrun.envs.diagnosis import copies_interfere
from rlrun.envs.opening import open_batch
from rlrun.envs.task import Task
from rlrun.policy.network import PolicyNetwork
from rlrun.policy.player import Player
from rlrun.reporting.video import HIGHEST_FPS, write_video


class Scores(NamedTuple):
    episodes: list[Episode]
    cut: int  # Episodes that reached `eval.max_steps`.
    notice: str | None = None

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
    """Plays `episodes` for each policy that it is given, up to `eval.envs` of them at once."""

    def __init__(
        self, heartbeat: Heartbeat | None, task: Task, episodes: int, render: bool = False
    ) -> None:
        self._task, self._episodes = task, episodes
        self._heartbeat = heartbeat or Heartbeat.unwatched()
        self._notice: str | None = None
        self._envs = self._open(1 if render else min(episodes, task.config.eval.envs), render)
        self._player = Player(PolicyNetwork(task.config, task.spec), self._envs.count)
        # Set it to a list to have every row kept there, with its episode in place of its copy.
        self.rows: list[Rows] | None = None

    def evaluate(self, weights: Arrays, seed: int, sample: bool = False) -> Scores:
        for _ in self._play(weights, seed, sample, self._envs.count):
            pass
        return self._played

    def record(
        self,
        weights: Arrays,
        path: Path,
        width: int,
        seconds: float | None,
        seed: int,
        sample: bool = False,
    ) -> Scores:
        """Write episodes as a GIF or MP4 in real time. Only frames that it keeps are rendered."""
        config, simulator = self._task.config, self._envs.simulator
        rate = (getattr(simulator, "metadata", {}).get("render_fps") or 30) / config.action_repeat
        fps = min(rate, HIGHEST_FPS)
        camera = Camera(simulator, width, view=config.obs.camera)

        def frame() -> np.ndarray:
            with self._heartbeat:
                return camera.frame()

        steps = enumerate(self._play(weights, seed, sample, 1))
        frames = (frame() for n, _ in steps if (n * fps) // rate > ((n - 1) * fps) // rate)
        write_video(itertools.islice(frames, seconds and math.ceil(seconds * fps)), fps, path)  # type: ignore[arg-type]
        return self._played

    def close(self) -> None:
        self._envs.close()

    def _open(self, count: int, render: bool) -> EnvBatch:
        """With a single copy, if several cannot live in one process."""
        seeds = [derive(self._task.config.seed, Stream.EVALUATION, 1, n) for n in range(count)]
        if count > 1:
            try:
                envs = open_batch(self._task, seeds, self._heartbeat)
                if envs.is_vector or not copies_interfere(envs):
                    return envs
                envs.close()
                cause = "An episode did not repeat when another was played beside it."
            except InputError as error:
                cause = str(error)
            self._notice = f"Evaluation plays one episode at a time (eval.envs=1). {cause}"
        return open_batch(self._task, seeds[:1], self._heartbeat, render)

    def _play(self, weights: Arrays, seed: int, sample: bool, at_once: int) -> Iterator[None]:
        """Yields at each state reached."""
        self._player.load(weights)
        self._played = Scores([], 0, self._notice)
        for first in range(0, self._episodes, at_once):
            rng = generator(seed, Stream.EVALUATION, 2, first) if sample else None
            numbers = range(first, min(first + at_once, self._episodes))
            yield from self._play_wave(numbers, seed, rng)

    def _play_wave(
        self, numbers: range, seed: int, rng: np.random.Generator | None
    ) -> Iterator[None]:
        """Each copy's first episode counts, however long, and none that a vector goes on to."""
        envs, ended = self._envs, dict[int, Episode]()
        envs.abandon()
        seeds = {n - numbers[0]: derive(seed, Stream.EVALUATION, 0, n) for n in numbers}
        pieces = [envs.reset(seeds)]
        for steps in itertools.count():
            if self.rows is not None:
                wanted = np.isin(pieces[0].copies, list(seeds.keys() - ended.keys()))
                self.rows.append(pieces[0].select(wanted, numbers[0]))
            for copy, episode in envs.finished:
                if copy in seeds:
                    ended.setdefault(copy, episode)
            envs.finished.clear()
            yield
            if len(ended) == len(seeds) or steps == self._task.config.eval.max_steps:
                break
            for rows in pieces:
                self._player.see(rows)
            pieces = envs.step(self._player.act(rng))
        episodes, cut, notice = self._played
        episodes = episodes + [ended.get(copy) or envs.summary(copy) for copy in seeds]
        self._played = Scores(episodes, cut + len(seeds) - len(ended), notice)
