"""One suite for every runtime. The Ray cases run only in a loopback-only network namespace."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import (
    ENVS,
    ROOT,
    background,
    cli,
    group_of,
    last_checkpoint,
    overrides,
    plan_for,
    policy_bytes,
    step_of,
    stored_rows,
    tiny,
    train,
    wait_until,
    write,
)

import rlrun
from rlrun.workers.code_bundle import CodeBundle

HASHING = """import gymnasium as gym

def Hashing():
    shift = hash("a") % 999
    return gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda x: x + shift, None)
"""
RUNTIMES = ["inline", "processes", pytest.param("ray", marks=pytest.mark.ray)]
SLOW = {
    "env": f"{ENVS}:Counting",
    "env_args": {"delay": 0.01, "longest": 70},
    "actors__count": 2,
    "steps": 600,
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_USAGE_STATS_REPORT_URL", "http://127.0.0.1:9/")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        from ray.cluster_utils import Cluster

        head = {"num_cpus": 1, "include_dashboard": False, "object_store_memory": 100_000_000}
        nodes = Cluster(initialize_head=True, head_node_args=head)
        nodes.add_node(num_cpus=1, object_store_memory=100_000_000)
        yield nodes
        nodes.shutdown()


@pytest.fixture(params=RUNTIMES)
def placed(request):
    if request.param == "ray":
        return {"runtime": "ray", "ray_address": request.getfixturevalue("cluster").address}
    return {"runtime": request.param}


def test_every_runtime_gives_the_same_bits_and_resumes_them(placed):
    settings = {"actors__count": 2, "replay__n_step": 2, "checkpoint__every": 80}
    run = train(**settings, **placed)
    expected = policy_bytes(train(**settings, runtime="inline", checkpoint__keep=1))
    assert policy_bytes(run) == expected
    assert sum((rows["t"] > 0).sum() for rows in stored_rows(run)) == 160
    assert policy_bytes(rlrun.resume(run.path / "checkpoints" / "80")) == expected


def test_groups_memory_and_a_cost_limit_survive_a_kill_in_every_runtime(placed):
    file = ENVS.with_name("viewed_envs.py")
    settings = {"env": f"{file}:Tank", "callbacks": [f"{file}:KillsOnce"], "checkpoint__every": 80}
    settings |= {"algo__recurrent": "gru", "replay__sequence": 4, "cost__limit": 3}
    with background("train", *overrides(tiny(**settings, **placed, run_dir="run"))) as process:
        assert process.wait(120) == -signal.SIGKILL, process.stdout.read()
    assert last_checkpoint("run").progress.step == 80
    assert policy_bytes(rlrun.resume("run")) == policy_bytes(train(**settings, runtime="inline"))


def test_teams_and_self_play_give_the_same_bits_in_every_runtime(placed):
    file, pool = ENVS.with_name("teams.py"), {"self_play__every": 40, "self_play__share": 0.5}
    team = {"env": f"{file}:Shift", "env_args": {"mixed": True}}
    for own in (team, {"env": f"{file}:Nim", "actors__envs": 2, "actors__steps": 5} | pool):
        runs = (train("ppo", **own, actors__count=2, **x) for x in (placed, {"runtime": "inline"}))
        assert len({*map(policy_bytes, runs)}) == 1


def test_an_error_in_the_environment_comes_back_with_its_traceback(placed):
    with pytest.raises(rlrun.RunError, match=r'(?s)envs\.py", line.*the reactor is too hot'):
        train(env=f"{ENVS}:Faulty", env_args={"fault": "raise"}, run_dir="run", **placed)
    assert last_checkpoint("run").progress.step == 20


def test_a_command_in_a_new_interpreter_imports_torch_once(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    said = cli("train", *overrides(tiny()), "run_dir=cold").stderr
    assert len(re.findall(r"\| +torch$", said, re.MULTILINE)) == 1
    assert policy_bytes("cold") == policy_bytes(train())


def test_a_bundle_brings_the_users_files_with_it(tmp_path):
    Path("code").mkdir()
    shutil.copy(ENVS, "code/travelling_sibling.py")
    Path("code/mine.py").write_text("from travelling_sibling import Counting")
    bundle = CodeBundle.pack(plan_for(tiny(env="code/mine.py:Counting")).task)
    shutil.rmtree("code")
    env = bundle.unpack(tmp_path / "node").config.env
    subprocess.run(
        [sys.executable, "-m", "rlrun", "train", "--cfg", "job", f"env={env}"], check=True
    )


@pytest.mark.ray
@pytest.mark.parametrize("algo", ["sac", "ppo"])
def test_replacing_a_node_changes_nothing(cluster, algo):
    settings = tiny(algo, **SLOW, runtime="ray", ray_address=cluster.address, run_dir="run")
    with background("train", *overrides(settings)) as process:
        wait_until(lambda: step_of("run") or process.poll())
        cluster.remove_node(next(iter(cluster.worker_nodes)))
        cluster.add_node(num_cpus=1, object_store_memory=100_000_000)
        assert process.wait(120) == 0, process.stdout.read()
    assert "was lost" in Path("run/train.log").read_text()
    assert policy_bytes("run") == policy_bytes(train(algo, **SLOW))


@pytest.mark.ray
def test_a_hung_ray_actor_is_replaced(cluster, tmp_path):
    settings = {
        "env": f"{ENVS}:Faulty",
        "env_args": {"fault": "hang", "marks": str(tmp_path)},
        "actors__timeout": 1,
    }
    run = train(**settings, runtime="ray", ray_address=cluster.address)
    assert "hung" in (run.path / "train.log").read_text()
    assert policy_bytes(run) == policy_bytes(train(**settings))


@pytest.mark.ray
def test_actors_on_a_joined_cluster_get_the_hash_seed(cluster):
    write("hashing.py", HASHING)
    settings = {"env": "hashing.py:Hashing", "steps": 40}
    run = train(**settings, runtime="ray", ray_address=cluster.address)
    assert policy_bytes(run) == policy_bytes(train(**settings))


@pytest.mark.ray
def test_one_script_can_start_one_cluster_after_another(cluster):
    code = f"import rlrun\nfor _ in range(2): rlrun.train(**{tiny(runtime='ray')!r})"
    # Without the token that the tests' own cluster may have put there.
    variables = {k: v for k, v in os.environ.items() if not k.startswith("RAY_AUTH")}
    subprocess.run([sys.executable, "-c", code], check=True, env=variables, timeout=200)
    assert len(list(Path("outputs").glob("*/policy.safetensors"))) == 2


@pytest.mark.ray
def test_a_cluster_of_our_own_listens_on_loopback_saves_on_a_signal_and_goes_away(cluster):
    with background(
        "train", *overrides(tiny(**SLOW | {"steps": 10**6}, runtime="ray", run_dir="run"))
    ) as process:
        wait_until(lambda: step_of("run") or process.poll())
        sockets = [each for member in group_of(process) for each in member.net_connections()]
        addresses = {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}
        assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
        os.killpg(process.pid, signal.SIGTERM)
        assert process.wait() == 128 + signal.SIGTERM, process.stdout.read()
        wait_until(lambda: not group_of(process), 30)
    assert last_checkpoint("run").progress.step == step_of("run")


def test_the_ray_cases_in_a_namespace():
    isolated = [ROOT / "scripts" / "loopback-only.sh"]
    if subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("Ray is started only in a network namespace, and none can be made here")
    tests = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", "ray", __file__]
    result = subprocess.run([*isolated, *tests], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
