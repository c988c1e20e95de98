"""Train briefly on, and evaluate, every environment of gymnasium's families and of dm_control.

With --wiring, list what `rlrun check` finds in each instead.
"""

import contextlib
import io
import sys
import tempfile

import gymnasium as gym

import rlrun
from rlrun.config.request import Request
from rlrun.envs.checks import wiring
from rlrun.envs.rendering import gl
from rlrun.run.setup.plan import compose_run, make_plan

FAMILIES = tuple(
    f"gymnasium.envs.{name}" for name in ("classic_control", "toy_text", "box2d", "mujoco")
)
BRIEFLY = {"steps": 300, "preset": "none", "compile": False, "threads": 1, "gif.enabled": False}
BRIEFLY |= {
    "algo.hidden": [16],
    "algo.batch_size": 16,
    "actors": {"count": 1, "envs": 1, "steps": 100},
}
BRIEFLY |= {"eval": {"episodes": 1, "max_steps": 100}}


def names() -> list[str]:
    with gl.ready_for_mujoco():
        from dm_control import suite

    specs = sorted(gym.registry.values(), key=lambda spec: spec.version or 0)
    newest = {spec.name: spec.id for spec in specs if str(spec.entry_point).startswith(FAMILIES)}
    return [*sorted(newest.values()), *(f"dmc/{domain}-{task}" for domain, task in suite.ALL_TASKS)]


def attempt(env: str, algo: str) -> str:
    own = (
        {"algo.epochs": 1}
        if algo == "ppo"
        else {"algo.warmup_steps": 200, "algo.updates_per_step": 0.2}
    )
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        try:
            run = rlrun.train(env=env, algo=algo, run_dir=folder, **BRIEFLY, **own)
        except rlrun.InputError as error:
            return f"refused: {error}"
        except rlrun.RunError as error:
            return f"FAILED: {error}"
    return "FAILED: no evaluation" if run.score is None else "trained"


def list_findings(envs: list[str]) -> None:
    accused = []
    for env in envs:
        task = make_plan(compose_run(Request.from_python({"env": env, "algo": "ppo"})).config).task
        for text, is_mistake in (found := wiring.findings(task)):
            print(f"{env:40}{'MISTAKE' if is_mistake else 'remark'}: {text}", flush=True)
        accused += [env] if any(each.is_mistake for each in found) else []
    print(f"{len(accused)} of {len(envs)} would fail with strict=true: {', '.join(accused)}")


def main() -> None:
    """Off-policy first, and by PPO whatever the off-policy algorithm refuses."""
    outcomes = []
    for env in sys.argv[1:] or names():
        for algo in ("sac", "dqn", "ppo"):
            outcome = attempt(env, algo)
            if "cannot serve" not in outcome:
                print(f"{env:40}{algo}  {outcome}", flush=True)
            if not outcome.startswith("refused"):
                break
        outcomes.append(outcome)
    print(f"{outcomes.count('trained')} of {len(outcomes)} trained and were evaluated")
    sys.exit(any(outcome.startswith("FAILED") for outcome in outcomes))


if __name__ == "__main__":
    list_findings(sys.argv[2:] or names()) if sys.argv[1:2] == ["--wiring"] else main()
