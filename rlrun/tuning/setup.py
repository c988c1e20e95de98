"""From the command line to a study, new or carried on. It checks all, and writes nothing."""

import itertools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gymnasium import ActionWrapper, ObservationWrapper

from rlrun import algos
from rlrun.config import relocation
from rlrun.config.compare import is_among
from rlrun.config.fields import Role, keys, named, setting
from rlrun.config.overrides import is_mapping, is_swept, key_of, parse_value, quoted
from rlrun.config.ranges import Range, default_ranges, parse_range
from rlrun.config.recipes import TARGET
from rlrun.config.request import Composition, Request
from rlrun.config.schema import Config
from rlrun.config.sources import literal
from rlrun.envs.task import EVALUATED
from rlrun.errors import InputError
from rlrun.formats import migrations
from rlrun.run.setup.plan import Plan, compose_run, make_plan
from rlrun.store import provenance
from rlrun.store.folder import RunFolder
from rlrun.store.names import STUDY
from rlrun.system import usercode
from rlrun.trees import Tree, differences, flatten, merge, nest, to_tree
from rlrun.tuning.study import Study, Trial

_EVALUATIONS = 5
_NEVER_SEARCHED = {"seed": "seeds=N runs each trial on several", "env": "a study has one task"}
# How a run is evaluated decides its score, though not what it learns.
_FREE = [
    key for key in named(Config, Role.INCIDENTAL) if not is_among(key, ["eval", "seed", "log"])
]


@dataclass(frozen=True)
class Options:
    trials: int | None = setting(None, "Trials in all; 50 unless minutes is set", at_least=1)
    minutes: float | None = setting(None, "The whole budget, with the runs on fresh seeds", above=0)
    seeds: int = setting(1, "Runs of each trial, from seed on", at_least=1, at_most=1000)
    metric: str = setting("", "The key of metrics.jsonl to maximize; eval.metric's", Role.TEXT)
    minimize: bool = setting(False, "Minimize it instead")
    prune: bool = setting(True, "Stop trials that do worse than the median")
    finalists: int = setting(3, "The best trials, which run again on fresh seeds", at_least=1)
    fresh_seeds: int = setting(5, "How many of those", at_least=1, at_most=1000)
    jobs: int | None = setting(None, "The most runs at once; one a CPU by default", at_least=1)

    @property
    def terms(self) -> Tree:
        return {name: getattr(self, name) for name in ("seeds", "metric", "minimize", "prune")}


class Setup:
    """Sets a study up from a request with ranges. `config` is that of a run with none of them."""

    def __init__(self, request: Request, options: Options) -> None:
        typed = [text for text in request.overrides if is_swept(text)]
        fixed = tuple(text for text in request.overrides if text not in typed)
        self._request = replace(request, overrides=fixed)
        self._kept: Tree = {}
        self.ranges = [parse_range(text) for text in typed]
        self._check_keys()
        reference, plan = self._first_that_works()
        self.config = self.compose(reference).config
        if stored := self._read_study():
            self._kept = migrations.old_defaults(stored.settings, stored.format_version, STUDY)
            self.config = self.compose(reference).config
        self._kept["steps"] = self.config.steps  # Or a range could bring in another preset's.
        if self.config.cost.limit is not None and not options.metric:
            raise InputError(
                "A study ranks trials by one number, so it would prefer those that break "
                "cost.limit. Name one that accounts for the cost with metric=, or use a sweep."
            )
        if not options.metric:
            minimize = options.minimize or self.config.eval.minimize
            options = replace(options, metric=self.config.eval.metric, minimize=minimize)
        self.options = options
        if not self.config.eval.enabled:
            raise InputError("A study scores its trials at their evaluations. Keep eval.enabled.")
        self.ranges = [self._typed(text) for text in typed or self._default_ranges(plan)]
        self._check_keys()
        tried = [self.compose(values).config for values in self._extremes()]
        # An earlier study goes on as it began, with its trials on tasks of their own.
        self.scored_task = (
            stored.settings["eval"]["task"] if stored else _one_task(self.config, tried)
        )
        every = -(-self.config.steps // _EVALUATIONS)
        self._of_trials: Tree = {"eval.every": every, "gif.enabled": False, "checkpoint.keep": 1}
        self._of_trials["eval.task"] = self.scored_task
        if not (options.jobs or self.config.has_scarce_env):  # Two runs outdo one on two threads.
            self._of_trials["threads"] = 1
        self._settings = to_tree(self.compose(reference, self._of_trials).config)
        self._made_with = provenance.describe(plan.config)
        del self._made_with["settings"]

    def compose(
        self, values: dict[str, str], defaults: Tree | None = None, *more: str
    ) -> Composition:
        own = [each.set_to(values[each.key]) for each in self.ranges if each.key in values]
        request = replace(self._request, overrides=(*self._request.overrides, *own, *more))
        return compose_run(request, self._kept | (defaults or {}))

    def compose_run(self, values: dict[str, str], seed: int, folder: Path) -> Composition:
        composition = self.compose(values, self._of_trials, *_seed_and_place(seed, folder))
        if "wrappers" in self.scored_task:
            composition = composition._replace(config=_behind_own_interface(composition.config))
        if not (run := RunFolder(folder)).holds_run:
            return composition
        # It ends as it began, though this command may differ in how runs are run.
        begun = {k: v for k, v in flatten(run.read_settings()).items() if is_among(k, _FREE)}
        config = algos.to_config(merge(to_tree(composition.config), nest(begun)), is_stored=False)
        return composition._replace(config=config)

    def keys_that_follow_the_run(self, values: dict[str, str], folder: Path) -> list[str]:
        """Return the keys whose values interpolate `seed` or `run_dir`."""
        elsewhere = _seed_and_place(self.config.seed + 1, folder / "elsewhere")
        one, another = self.compose(values), self.compose(values, None, *elsewhere)
        return [k for k in differences(one.config, another.config) if k not in ("seed", "run_dir")]

    def changes_since(self, study: Study) -> list[str]:
        return provenance.changes(study.made_with, self._made_with)

    def open(self, folder: Path) -> Study:
        """Load the folder's study, or begin one. The caller must hold the folder's lock."""
        ranges = [each.override for each in self.ranges]
        asked = Study(self._settings, self.options.terms, ranges, made_with=self._made_with)
        stored = Study.load(folder) if (folder / STUDY).is_file() else asked
        stored.settings = relocation.placed_like(stored.settings, asked.settings)
        has_scores = any(trial.state in ("complete", "pruned") for trial in stored.trials)
        if not has_scores:  # The metric may have been misspelt, or the environment mended.
            stored.terms, stored.made_with, stored.seconds = asked.terms, asked.made_with, 0.0
            stored.trials = [Trial(each.number, each.values, each.sees) for each in stored.trials]
        # One failure in the finals, perhaps a simulator's, should not rule a finalist out for good.
        stored.fresh = {k: score for k, score in stored.fresh.items() if not isinstance(score, str)}
        old, new = (
            {**each.settings, **each.terms, "ranges": _by_key(each)} for each in (stored, asked)
        )
        changed = {k: pair for k, pair in differences(old, new).items() if not is_among(k, _FREE)}
        if changed:
            listed = "; ".join(
                f"{key.removeprefix('ranges.')}={was} there, {now} here"
                for key, (was, now) in list(changed.items())[:5]
            )
            raise InputError(f"{folder} holds another study: {listed}. Choose another run_dir.")
        self.ranges.sort(key=lambda each: list(_by_key(stored)).index(each.key))
        return stored

    def _check_keys(self) -> None:
        searched = [each.key for each in self.ranges]
        for key in searched:
            if key in _NEVER_SEARCHED or key.startswith("hydra"):
                reason = _NEVER_SEARCHED.get(key, "it is no setting of a run")
                raise InputError(f"{key} cannot be searched: {reason}.")
            if searched.count(key) > 1 or key in map(key_of, self._request.overrides):
                raise InputError(f"{key} is given twice. Keep one range, or one value.")

    def _extremes(self) -> list[dict[str, str]]:
        """Return a few sets of values that have each range's extremes among them."""
        most = max((len(each.extremes) for each in self.ranges), default=0)
        cycles = {each.key: itertools.cycle(each.extremes) for each in self.ranges}
        return [{key: next(cycle) for key, cycle in cycles.items()} for _ in range(most)]

    def _first_that_works(self) -> tuple[dict[str, str], Plan]:
        """Plan a run without the ranges' values or, if it needs them, with their extremes."""
        refusals = []
        for values in [{}, *self._extremes()]:
            try:
                composition = self.compose(values)
                with composition.setting_variables():
                    return values, make_plan(composition.config)
            except InputError as error:
                refusals.append(error)
        raise refusals[-1]

    def _read_study(self) -> Study | None:
        if not self.config.run_dir:
            return None
        if RunFolder(folder := Path(self.config.run_dir)).holds_run:
            raise InputError(f"{folder} holds a run, and a study needs its own run_dir.")
        return Study.load(folder) if (folder / STUDY).is_file() else None

    def _default_ranges(self, plan: Plan) -> list[str]:
        """Return the default ranges, without keys that were typed or would have no effect."""
        family = algos.family_of(plan.config.algo.name)[0]
        typed: list[str] = []
        for text in self._request.overrides:
            mapping = parse_value(text.partition("=")[2], None) if is_mapping(text) else None
            typed += flatten({key_of(text): mapping})
        if not getattr(plan.config.algo, "learn_temperature", True):
            typed.append("algo.target_entropy")
        ranges = default_ranges(family, bool(plan.task.spec.action.floats))
        if not (ranges := [text for text in ranges if key_of(text) not in typed]):
            raise InputError(
                "Nothing is left to search. Give a range, as in algo.batch_size=64,256."
            )
        return ranges

    def _typed(self, override: str) -> Range:
        schema: Any = type(self.config.algo)
        known = keys(Config, algo=schema).get(key_of(override))
        return parse_range(override, is_whole=bool(known and known.is_whole))


def _one_task(plain: Config, tried: list[Config]) -> Tree:
    """Return the values without the ranges, of the settings by which trials would score unlike."""

    def value(config: Config, key: str) -> Any:
        if key != "wrappers":
            return getattr(config, key)
        return [each for each in config.wrappers if not _is_interface(each)]

    varied = (k for k in EVALUATED if any(value(each, k) != value(plain, k) for each in tried))
    return {key: to_tree(getattr(plain, key)) for key in varied}


def _behind_own_interface(config: Config) -> Config:
    """Have evaluations use the observation and action wrappers that this trial trains with."""
    own = [to_tree(each) for each in config.wrappers if _is_interface(each)]
    wrappers = []
    for each in config.eval.task["wrappers"]:
        if not _is_interface(each):
            wrappers.append(each)
        elif own:
            wrappers.append(own.pop(0))
    task = config.eval.task | {"wrappers": wrappers + own}
    return replace(config, eval=replace(config.eval, task=task))


def _is_interface(wrapper: Tree) -> bool:
    kind = usercode.load(wrapper[TARGET])
    return isinstance(kind, type) and issubclass(kind, ObservationWrapper | ActionWrapper)


def _seed_and_place(seed: int, folder: Path) -> tuple[str, str]:
    return f"seed={seed}", f"run_dir={quoted(literal(str(folder)))}"


def _by_key(study: Study) -> dict[str, str]:
    return {key_of(text): text.partition("=")[2] for text in study.ranges}
