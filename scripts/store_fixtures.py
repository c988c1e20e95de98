"""Write the tiny files of today's format version, which every later version must open."""

import json
import shutil
import tempfile
from pathlib import Path

import rlrun
from rlrun.cli import eval as evaluate
from rlrun.core.storage import FORMAT_VERSION

TINY = {
    "steps": 60,
    "preset": "none",
    "compile": False,
    "threads": 1,
    "device": "cpu",
    "gif.enabled": False,
}
TINY |= {
    "algo.hidden": [8],
    "algo.batch_size": 8,
    "actors.steps": 10,
    "checkpoint.keep": 1,
    "eval.episodes": 1,
}
RUNS = {
    "sac": ({"env": "Pendulum-v1", "algo.warmup_steps": 20, "algo.residual": True}, [0.6, 0.8, 1]),
    "td3": ({"env": "Pendulum-v1", "algo.warmup_steps": 20, "algo.noise": "ou"}, [0.6, 0.8, 1]),
    "dqn": (
        {"env": "CartPole-v1", "algo.warmup_steps": 20, "replay.prioritized": True},
        [0, 0, 0.1, 1],
    ),
    "ppo": (
        {"env": "Pendulum-v1", "algo.recurrent": "gru", "algo.memory_size": 4, "actors.envs": 1},
        [0.6, 0.8, 1],
    ),
}


def main() -> None:
    home = Path(__file__).resolve().parents[1] / "tests" / "stored" / f"v{FORMAT_VERSION}"
    home.mkdir(parents=True)  # Never replace what a release stored.
    expected = {}
    for algo, (settings, observation) in RUNS.items():
        with tempfile.TemporaryDirectory() as scratch:
            run = rlrun.train(algo=algo, run_dir=scratch, **TINY, **settings)
            skipped = shutil.ignore_patterns("tensorboard", "train.log", "launches.jsonl", ".lock")
            shutil.copytree(run, home / algo, ignore=skipped)
        config = home / algo / "config.yaml"
        config.write_text(config.read_text().replace(str(run.path), f"outputs/{algo}"))
        action = rlrun.load_policy(home / algo).act(observation)
        expected[algo] = {
            "observation": observation,
            "action": action if algo == "dqn" else action.tolist(),
        }
    evaluate.run(
        [str(home / "sac"), "episodes=1", "max_steps=5", f"save={home}/replay.safetensors"]
    )
    rewards = rlrun.Replay.load(home / "replay.safetensors").all()["reward"].tolist()
    normalizer = rlrun.Normalizer(1)
    normalizer.update([[1], [3]])
    normalizer.save(home / "normalizer.safetensors")
    (home / "expected.json").write_text(json.dumps(expected | {"rewards": rewards}) + "\n")


if __name__ == "__main__":
    main()
