"""A study of Stable-Baselines3 under Optuna, with a process of one thread for each CPU.

Usage: tune_sb3.py RACE FOLDER
"""

import json
import multiprocessing
import os
import sys

import optuna
import stable_baselines3
import torch
from optuna.storages.journal import JournalFileBackend, JournalStorage
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from studies import EPISODES, EVALUATIONS, RACES, TRIALS, WIDTH

RACE, FOLDER = RACES[sys.argv[1]], sys.argv[2]
EVERY = RACE.steps // EVALUATIONS


class Judge(BaseCallback):
    def __init__(self, trial: optuna.Trial) -> None:
        super().__init__()
        self.trial, self.environment = trial, make_vec_env(RACE.env, EPISODES, seed=1000)

    def score(self) -> float:
        return float(evaluate_policy(self.model, self.environment, EPISODES)[0])

    def _on_step(self) -> bool:
        if self.num_timesteps % EVERY == 0 and self.num_timesteps < RACE.steps:
            self.trial.report(self.score(), self.num_timesteps)
            if self.trial.should_prune():
                raise optuna.TrialPruned
        return True


def objective(trial: optuna.Trial) -> float:
    settings = dict(RACE.peer_settings)
    for name, (_, low, high) in RACE.space.items():
        settings[name] = trial.suggest_float(name, low, high, log=True)
    model = getattr(stable_baselines3, RACE.algo.upper())(
        "MlpPolicy",
        make_vec_env(RACE.env, RACE.envs, seed=0),
        policy_kwargs={"net_arch": [WIDTH, WIDTH]},
        seed=0,
        device="cpu",
        **settings,
    )
    model.learn(RACE.steps, callback=(judge := Judge(trial)))
    return judge.score()


def open_study(seed: int) -> optuna.Study:
    return optuna.create_study(
        storage=JournalStorage(JournalFileBackend(f"{FOLDER}/journal")),
        study_name="sb3",
        load_if_exists=True,
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=seed),
        pruner=optuna.pruners.MedianPruner(4, n_warmup_steps=round(0.3 * RACE.steps)),
    )


def work(number: int) -> None:
    torch.set_num_threads(1)
    study = open_study(number)
    while len(study.trials) < TRIALS:
        study.optimize(objective, n_trials=1)


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study, cpus = open_study(0), len(os.sched_getaffinity(0))
    with multiprocessing.get_context("fork").Pool(cpus) as pool:
        pool.map(work, range(cpus), chunksize=1)
    pruned = sum(trial.state == optuna.trial.TrialState.PRUNED for trial in study.trials)
    print(json.dumps({"pruned": pruned, "best": study.best_value}))
