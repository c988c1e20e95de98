"""MuJoCo's batch of simulations, with a state that can be saved whole."""

import operator
import zlib
from typing import Any

import mujoco
import numpy as np
from mujoco import batch

from rlrun.data.spec import Arrays
from rlrun.errors import InputError

_BLOW_UPS = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{x}")) for x in ("QPOS", "QVEL", "QACC")]


class Physics(batch.Batch):
    """A `mujoco.batch.Batch` that notes which outputs are read, and which model values vary."""

    def __init__(self, model: mujoco.MjModel, count: int, threads: int) -> None:
        super().__init__(model, count, threads)
        self._outputs: Arrays = {}
        self._varied: Arrays = {}  # The values that each episode starts from.
        self._early = set[str]()  # Those of their names that a constructor gave.
        self._checksums = self._model_checksums()

    def check_model(self) -> None:
        """Refuse a change to the model, of which the batch simulates a copy."""
        for name, checksum in self._model_checksums().items():
            if checksum != self._checksums[name]:
                raise InputError(
                    f"The task changes self.model.{name}, which no longer reaches the physics. "
                    f'Write to self.sim.expand("{name}"), or change the model before you pass it '
                    "to the constructor."
                )

    def bind(self, name: str) -> np.ndarray:
        values = super().bind(name)
        if not values.flags.writeable and name not in self._outputs:
            # MuJoCo would give zeros until the next step.
            held = {other: each.copy() for other, each in self._outputs.items()}
            self._outputs[name] = values
            self.forward()
            self._overwrite(held)
        return values

    def expand(self, name: str) -> np.ndarray:
        values = super().expand(name)
        if name not in self._varied:
            self._varied[name] = values.copy()
        return values

    def keep_model_values(self) -> None:
        """Have every episode start from the model values that each simulation has now."""
        self._varied = {name: self.expand(name).copy() for name in self._varied}
        self._early = set(self._varied)

    def restore_model_values(self, ids: np.ndarray) -> None:
        for name, values in self._varied.items():
            self.expand(name)[ids] = values[ids]

    def follow_model_values(self, ids: np.ndarray) -> None:
        """Recompute the constants that MuJoCo derives from the model values, such as masses."""
        if self._varied:
            self.set_const(ids)

    def advance(self, substeps: int) -> np.ndarray:
        """Step all simulations, and flag those that blew up. MuJoCo resets those by itself."""
        before = self.warning[:, _BLOW_UPS, 1].copy()
        self.step(nstep=substeps, stage=mujoco.mjtStage.mjSTAGE_VEL)
        return np.asarray((self.warning[:, _BLOW_UPS, 1] > before).any(axis=1))

    def save(self) -> dict[str, Any]:
        """Copy the state. A model value that is as the constructor set it is left to that."""
        own = ((name, self.expanded(name)) for name in sorted(batch.MODEL_FIELDS))
        first = {name: self._varied[name] for name in self._early}
        return {
            "state": self.state.copy(),
            "varied": {name: x for name, x in self._varied.items() if name not in first},
            "outputs": {name: values.copy() for name, values in self._outputs.items()},
            "model": {
                k: x.copy()
                for k, x in own
                if x is not None and not np.array_equal(x, first.get(k, ()))
            },
        }

    def load(self, saved: dict[str, Any]) -> None:
        self._varied = {name: self._varied[name] for name in self._early} | saved["varied"]
        for name, values in (self._varied | saved["model"]).items():
            super().expand(name)[...] = values
        for name in saved["outputs"]:
            self.bind(name)
        self.state[...] = saved["state"]
        self._overwrite(saved["outputs"])

    def _model_checksums(self) -> dict[str, int]:
        fields = {
            name: operator.attrgetter(name)(self.model) for name in sorted(batch.MODEL_FIELDS)
        }
        return {name: zlib.crc32(np.asarray(values).tobytes()) for name, values in fields.items()}

    def _overwrite(self, outputs: Arrays) -> None:
        for name, values in outputs.items():
            own = self._outputs[name].view()
            own.flags.writeable = True
            own[...] = values
