"""The ways that rlrun takes away from Linux, as far as Linux can show them."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, command, overrides, policy_bytes, step_of, tiny, wait_until, write

import rlrun
from rlrun.compile import gpu
from rlrun.config.schema import Config
from rlrun.run.setup.device import choose_device

WITHOUT_LINUX = """
import os, rlrun.system.platforms
rlrun.system.platforms.IS_LINUX = False
del os.memfd_create, os.sched_getaffinity, os.fork
"""


def test_a_run_without_forks_or_linuxs_calls_has_the_same_bits_through_a_signal():
    write("posix/sitecustomize.py", WITHOUT_LINUX)
    variables = os.environ | {"PYTHONPATH": f"{Path('posix').resolve()}{os.pathsep}{ROOT}"}
    settings = tiny(steps=6000, algo__updates_per_step=1, compile=True, replay__capacity=500)
    line = command("train", "-m", *overrides(settings), "hydra.sweep.dir=sweep", "seed=0")
    sweep = subprocess.Popen(line, env=variables, start_new_session=True)
    wait_until(lambda: sweep.poll() is not None or any(map(step_of, Path("sweep").glob("*/"))))
    os.killpg(sweep.pid, signal.SIGTERM)
    assert sweep.wait() == 128 + signal.SIGTERM
    (run,) = (path.parent for path in Path("sweep").glob("*/config.yaml"))
    subprocess.run(command("resume", run), env=variables, check=True)
    assert policy_bytes(run) == policy_bytes(rlrun.train(**settings))


@pytest.mark.parametrize("code", ["import rlrun.__main__", "import rlrun; rlrun.train"])
def test_windows_is_pointed_to_wsl(code):
    as_windows = "import sys, sysconfig; sysconfig.get_paths(); sys.platform = 'win32'"
    script = f"{as_windows}; sys.modules['fcntl'] = None; {code}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    lines = done.stderr.splitlines()
    assert "Use it in WSL" in lines[-1]
    assert "train" in code or (len(lines), done.returncode) == (1, 2)


def test_a_driver_that_is_too_old_is_named(monkeypatch):
    driver = "int cuDriverGetVersion(int *version) { *version = 12040; return 0; }"
    write("driver.c", driver)
    subprocess.run(["gcc", "-shared", "driver.c", "-o", "driver.so"], check=True)
    monkeypatch.setattr(gpu, "_DRIVER", str(Path("driver.so").resolve()))
    monkeypatch.setattr("torch.version.cuda", "13.0")
    too_old = "driver is too old: it supports CUDA 12.4, and this torch is built for CUDA 13.0"
    with pytest.raises(rlrun.InputError, match=too_old):
        rlrun.train(**tiny(device="cuda"))
    assert too_old in choose_device(Config(), 10**9, False)[1][0]
    monkeypatch.setattr("torch.version.cuda", "12.8")
    assert gpu.Gpu.driver_problem() is None


def test_a_missing_dm_control_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "dm_control", None)
    with pytest.raises(rlrun.InputError, match="pip install --no-deps dm_control"):
        rlrun.train(**tiny(env="dmc/cartpole-balance"))


def test_a_python_without_memfd_create_trains_as_condas_must(monkeypatch):
    monkeypatch.delattr(os, "memfd_create")
    assert rlrun.train(**tiny(runtime="inline")).steps == 160
