"""What a study has found so far, and its file."""

import functools
import itertools
import json
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from rlrun.errors import DamagedFileError
from rlrun.formats import migrations, storage
from rlrun.store.names import STUDY
from rlrun.trees import Tree, to_tree

Point = tuple[int, float]  # An evaluation's step, and the metric there.


@dataclass
class Trial:
    number: int
    values: dict[str, str]  # By key, as an override spells them.
    sees: int  # It was drawn, and is pruned, by the results of so many trials.
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    curves: list[list[Point]] = field(default_factory=list)  # One for each seed.
    problem: str = ""
    seconds: float = 0.0  # That its finished runs took.

    @property
    def name(self) -> str:
        return f"trial-{self.number}"

    @property
    def score(self) -> float:
        return statistics.fmean(curve[-1][1] for curve in self.curves)

    @property
    def area(self) -> float:
        """The mean of all its evaluations.

        Of two equal scores, the one reached sooner is better.
        """
        return statistics.fmean(value for curve in self.curves for _, value in curve)


@dataclass
class Study:
    settings: Tree  # Of a run with no range's value.
    terms: Tree  # The options that its results depend on.
    ranges: list[str]
    trials: list[Trial] = field(default_factory=list)
    # The score of each run on a fresh seed, or why it has none, by the name of its folder.
    fresh: dict[str, float | str] = field(default_factory=dict)
    seconds: float = 0.0  # That all commands have spent on it.
    made_with: Tree = field(default_factory=dict)  # The code and packages of its first scores.
    format_version: int = migrations.FORMAT_VERSION  # That it began in.

    @property
    def sign(self) -> int:
        return -1 if self.terms["minimize"] else 1

    def ranked(self) -> list[Trial]:
        """Rank the trials, best first: complete ones, pruned ones by length, and failed ones."""

        def merit(trial: Trial) -> tuple[float, ...]:
            if trial.state == "failed":
                return (0,)
            reach = float("inf") if trial.state == "complete" else len(trial.curves[0])
            return reach, self.sign * trial.score, self.sign * trial.area

        ended = [trial for trial in self.trials if trial.state != "running"]
        return sorted(ended, key=merit, reverse=True)

    def save(self, folder: Path) -> None:
        tree = to_tree(self) | {"saved_in": migrations.FORMAT_VERSION}
        storage.write_bytes(folder / STUDY, json.dumps(tree).encode())

    @classmethod
    def load(cls, folder: Path) -> "Study":
        try:
            tree = json.loads((path := folder / STUDY).read_bytes())
            version, trials = tree.pop("saved_in"), [Trial(**each) for each in tree["trials"]]
            study = cls(**tree | {"trials": trials})
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise DamagedFileError(
                f"{path} is damaged: {error}. Delete it, and the same command finds its runs again."
            ) from None
        study.settings = migrations.upgrade_settings(study.settings, version, path)
        upgraded = functools.partial(migrations.upgrade_value, settings=study.settings)
        study.ranges = ["=".join(upgraded(*text.split("=", 1))) for text in study.ranges]
        for trial in study.trials:
            trial.values = dict(itertools.starmap(upgraded, trial.values.items()))
        return study
