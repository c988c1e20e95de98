"""Playing a policy on fixed seeds, to score it or to record it."""

import dataclasses
import itertools
import math
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import psutil

from rlrun.data.agents import game_score, info_key, with_success
from rlrun.data.spec import COST, MASK, Arrays, Spec
from rlrun.envs.batch import EnvBatch, Episode, Rows
from rlrun.envs.checks.cautions import SEVERAL, is_blank
from rlrun.envs.checks.diagnosis import envs_interfere
from rlrun.envs.opening import open_batch
from rlrun.envs.rendering.camera import Camera
from rlrun.envs.task import Task
from rlrun.errors import InputError
from rlrun.policy.player import Player
from rlrun.policy.policy import StoredPolicy
from rlrun.policy.team import Team, player_for
from rlrun.reporting.video import HIGHEST_FPS, captioned, write_video
from rlrun.seeds import Stream, derive, generator
from rlrun.system.heartbeat import Heartbeat
from rlrun.trees import Tree

_SCORE, _OUTCOMES = "game_score", {"wins": 1, "draws": 0.5, "losses": 0}
# Who takes one seat of a game, in turn. With "self", the policy plays both.
Opponent = Literal["random", "self"] | StoredPolicy


class Scores(NamedTuple):
    episodes: list[Episode]
    cut: int  # Episodes that reached `eval.max_steps`.
    notices: tuple[str, ...] = ()

    def summary(self, only: Container[str] | None = None) -> dict[str, float]:
        """Summarize the episodes, with the mean of each number in `info`, or `only` of these."""
        returns = [episode["return"] for episode in self.episodes]
        summary = {
            "mean_return": float(np.mean(returns)),
            "std_return": float(np.std(returns)),
            "mean_length": float(np.mean([episode["length"] for episode in self.episodes])),
            "episodes": len(returns),
        }
        if any("success" in episode for episode in self.episodes):
            summary["success_rate"] = float(np.mean([e.get("success", 0) for e in self.episodes]))
        if scores := [episode[_SCORE] for episode in self.episodes if _SCORE in episode]:
            summary |= {name: scores.count(score) for name, score in _OUTCOMES.items()}
        for name in dict.fromkeys(name for episode in self.episodes for name in episode):
            is_own = name in (*summary, "return", "length", "duration", "success", _SCORE)
            if not is_own and (only is None or name in only):
                values = [episode[name] for episode in self.episodes if name in episode]
                summary[f"mean_{name}"] = float(np.mean(values))
        return summary


class VideoFormat(NamedTuple):
    width: int
    caption: bool
    seconds: float | None = None  # In all,
    episode_seconds: float | None = None  # and of an episode.


SavedWeights = tuple[int, Arrays]  # A step of training, and its weights.


class Evaluator:
    """Plays `episodes` for each policy that it is given, up to `eval.envs` of them at once.

    It reads only the actor's keys and any cost, unless it is told what it `reads`. In
    self-play, its `opponent` is random unless another is given.
    """

    def __init__(
        self,
        heartbeat: Heartbeat | None,
        task: Task,
        episodes: int,
        render: bool = False,
        first_index: int = 0,
        reads: Spec | None = None,
        opponent: Opponent | None = None,
    ) -> None:
        self._task, self._episodes = task, episodes
        costs = tuple(leaf for leaf in task.spec.outcomes if leaf.name == COST)
        costs = () if task.config.cost.limit is None else costs
        self.reads = reads or dataclasses.replace(task.spec.for_acting(), outcomes=costs)
        self._heartbeat = heartbeat or Heartbeat.unwatched()
        self._notices: tuple[str, ...] = ()
        count = 1 if render else min(episodes, task.config.eval.envs)
        self._render, self._first_index = render, first_index
        self._envs, self._initial = self._open(count, task.config.seed)
        self._opponent = opponent or ("random" if task.config.self_play.enabled is True else "self")
        if isinstance(opponent, StoredPolicy):
            team = Team(task, self._envs.count, Task(opponent.config, opponent.spec))
            team.load_opponent(opponent.weights)
            self._player: Player | Team = team
        else:
            self._player = player_for(task, self._envs.count)
        # Set it to a list to have every row kept there, with its episode in place of its env.
        self.rows: list[Rows] | None = None

    @property
    def simulator(self) -> Any:
        return self._envs.simulator

    def evaluate(
        self, weights: Arrays, seed: int, sample: bool = False, retuned: Tree | None = None
    ) -> Scores:
        """Score these weights. `retuned` has the algorithm's values, if the run has changed any."""
        if retuned and (config := self._task.config.retuned(retuned)) is not self._task.config:
            self._task = dataclasses.replace(self._task, config=config)
            self._player = self._player.retuned(config)
        self._player.load(weights)
        self._reseed(seed)
        self._played, at_once = Scores([], 0, self._notices), self._envs.count
        for first in range(0, self._episodes, at_once):
            rng = generator(seed, Stream.EVALUATION, 2, first) if sample else None
            for _ in self._play_wave(range(first, min(first + at_once, self._episodes)), seed, rng):
                pass
        return self._played

    def record(
        self,
        policies: Sequence[SavedWeights],
        path: Path,
        video: VideoFormat,
        seed: int,
        sample: bool = False,
    ) -> Scores:
        """Write episodes as a GIF or MP4 in real time. Only frames that it keeps are rendered."""
        self._reseed(seed)
        config, envs = self._task.config, self._envs
        rate = getattr(envs.simulator, "metadata", {}).get("render_fps") or 30
        fps = min(rate := rate / config.action_repeat, HIGHEST_FPS)
        in_full = dataclasses.replace(config.obs, shadows=True, reflections=True)
        camera = Camera(envs.simulator, in_full, video.width)
        blanks: list[bool] = []

        def frames(step: int, number: int) -> Iterator[np.ndarray]:
            rng = generator(seed, Stream.EVALUATION, 2, number) if sample else None
            for n, so_far in enumerate(self._play_wave(range(number, number + 1), seed, rng)):
                if (n * fps) // rate > ((n - 1) * fps) // rate or (video.caption and 0 in so_far):
                    with self._heartbeat if blanks else self._heartbeat.starting():
                        picture = camera.frame()
                    blanks.append(is_blank(picture))
                    if video.caption:
                        earned = self._scored(0, so_far.get(0) or envs.summary(0))["return"]
                        which = f"   episode {number + 1}" * (self._episodes > 1)
                        picture = captioned(picture, f"step {step:,}{which}   return {earned:,.1f}")
                    yield picture

        def all_frames() -> Iterator[np.ndarray]:
            for step, weights in policies:
                self._player.load(weights)
                for number in range(self._episodes):
                    yield from within(video.episode_seconds, frames(step, number))

        def within(seconds: float | None, frames: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
            return itertools.islice(frames, math.ceil(seconds * fps)) if seconds else frames

        self._played = Scores([], 0, self._notices)
        write_video(within(video.seconds, all_frames()), fps, path)
        return self._played._replace(notices=("Every frame of the video is blank.",) * all(blanks))

    def close(self) -> None:
        self._envs.close()

    def _reseed(self, seed: int) -> None:
        """Build the environments anew, if only their constructor can make episodes repeat."""
        if self._task.config.env_seed_arg:
            self._envs.close()
            self._envs, self._initial = self._open(self._envs.count, seed)

    def _open(self, count: int, seed: int) -> tuple[EnvBatch, list[Any]]:
        """Return the environments and their lasting states. Only one is opened if several clash."""
        config, process = self._task.config, psutil.Process()
        seeds = [derive(seed, Stream.EVALUATION, 1, n) for n in range(count)]
        children, cause = set(process.children()), None

        def is_alone() -> bool:
            return config.env_exclusive or bool(set(process.children()) - children)

        try:
            own = (self._heartbeat, self._render, self._first_index, is_alone)
            envs = open_batch(Task(config, self.reads), seeds, *own)
            initial = [lasting.read() for lasting in envs.lasting]
            if envs.is_vector or envs.count == 1 or config.env_seed_arg or not envs_interfere(envs):
                return envs, initial
            envs.close()
            cause = "An episode did not repeat when another was played beside it."
        except InputError as error:
            if count == 1:
                raise InputError(f"{error} {SEVERAL}") from None
            cause = str(error)
        self._notices = (f"Evaluation plays one episode at a time (eval.envs=1). {cause}",)
        return self._open(1, seed)

    def _play_wave(
        self, numbers: range, seed: int, rng: np.random.Generator | None
    ) -> Iterator[dict[int, Episode]]:
        """Play one episode in each environment, and ignore any that a vector goes on to.

        At each state reached, yield the episodes that have ended, by their environment.
        """
        envs, ended = self._envs, dict[int, Episode]()
        envs.abandon()
        for lasting, state in zip(envs.lasting, self._initial, strict=True):
            lasting.restore(state)
        seeds = {n - numbers[0]: derive(seed, Stream.EVALUATION, 0, n) for n in numbers}
        chances = [generator(seed, Stream.EVALUATION, 3, n) for n in numbers]
        if isinstance(self._player, Team) and self._opponent != "self":
            self._player.opposed[: len(numbers)] = [(n % 2, 1 - n % 2) for n in numbers]
        pieces = [envs.reset(seeds)]
        for steps in itertools.count():
            if self.rows is not None:
                wanted = np.isin(pieces[0].env_ids, list(seeds.keys() - ended.keys()))
                self.rows.append(pieces[0].select(wanted, numbers[0]))
            for env_id, episode in envs.finished:
                if env_id in seeds:
                    ended.setdefault(env_id, episode)
            envs.finished.clear()
            yield ended
            if len(ended) == len(seeds) or steps == self._task.config.eval.max_steps:
                break
            for rows in pieces:
                self._player.see(rows)
            pieces = envs.step(self._with_chance(self._player.act(rng), chances))
        episodes, cut, notices = self._played
        episodes = episodes + [self._scored(k, ended.get(k) or envs.summary(k)) for k in seeds]
        self._played = Scores(episodes, cut + len(seeds) - len(ended), notices)

    def _scored(self, env_id: int, episode: Episode) -> Episode:
        """Against an opponent, count only the return of the policy's own seat."""
        if not isinstance(self._player, Team) or self._opponent == "self":
            return episode
        spec, opposed = self._task.spec, self._player.opposed[env_id]
        earned, score = game_score(spec, episode, opposed)
        ours, theirs = (spec.agents[seat] for seat in opposed.argsort())
        dropped = (info_key(theirs, ""), "success")
        own = {name: value for name, value in episode.items() if not name.startswith(dropped)}
        return with_success(own, [ours]) | {"return": earned, _SCORE: score}

    def _with_chance(self, actions: np.ndarray, chances: list[np.random.Generator]) -> np.ndarray:
        """Draw a random opponent's actions, and a share `eval.epsilon` of all actions.

        Each episode has its own generator for that.
        """
        epsilon, masks = self._task.config.eval.epsilon, self._player.seen.get(MASK)
        is_random = self._opponent == "random"
        for env_id, rng in enumerate(chances if epsilon or is_random else ()):
            is_drawn: Any = bool(epsilon) and rng.random() < epsilon
            if is_random and isinstance(self._player, Team):
                is_drawn = is_drawn | self._player.opposed_actions[env_id]
            if np.any(is_drawn):
                mask = None if masks is None else masks[env_id]
                drawn = self._task.spec.action.sample(rng, 1, mask)[0]
                actions[env_id] = np.where(is_drawn, drawn, actions[env_id])
        return actions
