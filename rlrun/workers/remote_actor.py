"""An actor on another machine: weights come with each call, and rows go with its reply."""

import tempfile
from pathlib import Path
from typing import Any

from rlrun.config.schedule import Schedule
from rlrun.data.spec import Arrays
from rlrun.replay.rings import Window
from rlrun.store.actor_state import ActorState, EnvCall
from rlrun.system.heartbeat import Heartbeat
from rlrun.workers.actor import Actor, Report
from rlrun.workers.code_bundle import CodeBundle


class RemoteActor:
    def __init__(
        self,
        heartbeat: Heartbeat,
        bundle: CodeBundle,
        schedule: Schedule,
        index: int,
        state: ActorState,
        env_calls: list[EnvCall],
    ) -> None:
        self._folder = tempfile.TemporaryDirectory()
        task = bundle.unpack(Path(self._folder.name))
        self._actor = Actor(heartbeat, self, task, schedule, index, state, env_calls)

    def step(self, round_: int, weights: Arrays, *arguments: Any) -> Report:
        """Collect a round with these weights. `arguments` are the rest of `Actor.step`'s."""
        self._weights = weights
        return self._actor.step(round_, *arguments)._replace(rows=self._rows)

    def weights(self, version: int) -> Arrays:
        return self._weights

    def write(self, first_ring: int, window: Window, rows: Arrays) -> None:
        self._rows = (first_ring, window, rows)

    def close(self) -> None:
        self._actor.close()
        self._folder.cleanup()
