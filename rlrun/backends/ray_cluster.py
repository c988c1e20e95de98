"""Workers as actors of a Ray cluster."""

import functools
import logging
import os
import signal
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import cloudpickle
import torch

from rlrun.backends.forkserver import HASH_SEED
from rlrun.backends.handles import Call, Host, RemoteHandle, Worker, WorkerLost
from rlrun.backends.supervisor import Backend
from rlrun.errors import RunError
from rlrun.system.heartbeat import Heartbeat
from rlrun.system.signals import STOP_SIGNALS

# Opting out of usage statistics is not enough to keep a cluster to itself; see docs/clusters.md.
_LOOPBACK_ONLY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@contextmanager
def cluster(address: str | None, workers: int) -> Iterator[Backend]:
    """Join the cluster at `address`, or the one that this process is in, or start one."""
    if not address:
        os.environ.update(_LOOPBACK_ONLY)  # Ray reads them when it is imported.
        os.environ.update(HASH_SEED | dict(os.environ))
    import ray

    is_joined = bool(address) or ray.is_initialized()
    with ExitStack() as stack:
        if not ray.is_initialized():
            handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
            try:
                if address:
                    ray.init(address, logging_level=logging.ERROR)
                else:
                    _start_local(workers, Path(_home().name))
            except (ConnectionError, ValueError) as error:
                raise RunError(f"Cannot reach Ray at {address}: {error}") from None
            stack.callback(ray.shutdown)
            for number, handler in handlers.items():  # Ray's own would exit without saving.
                with suppress(ValueError, TypeError):
                    signal.signal(number, handler)
        # Share CPUs out where there are fewer than workers, rather than wait for ever.
        cpus = min(1, ray.cluster_resources().get("CPU", 0) * 100 // workers / 100) or 1
        options: Any = {"concurrency_groups": {"beat": 1}}
        remote: Any = ray.remote(**options)(_RemoteHost)
        # A cluster that was started elsewhere has not inherited our variables.
        variables = {name: os.environ.get(name, value) for name, value in HASH_SEED.items()}
        joined = {"runtime_env": {"env_vars": variables}} if is_joined else {}
        spread = remote.options(num_cpus=cpus, scheduling_strategy="SPREAD", **joined)
        yield functools.partial(RayHandle, spread)


@functools.cache
def _home() -> tempfile.TemporaryDirectory[str]:
    """Return the process's one home folder, since later clusters need Ray's token in it."""
    return tempfile.TemporaryDirectory()


def _start_local(workers: int, home: Path) -> None:
    import ray

    if ray._private.ray_constants.ENABLE_RAY_CLUSTER:
        raise RunError(
            "Ray was imported before rlrun could confine it to loopback. "
            "Call ray.init() yourself, or import ray after training starts."
        )
    # With this file in its home, Ray does not ask cloud metadata servers where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    real_home, os.environ["HOME"] = str(Path.home()), str(home)
    try:
        ray.init(
            "local",
            num_cpus=workers,
            object_store_memory=200_000_000,
            include_dashboard=False,
            logging_level=logging.ERROR,
            _node_ip_address="127.0.0.1",
        )
    finally:
        os.environ["HOME"] = real_home


def _build(heartbeat: Heartbeat, pickled: bytes) -> Any:
    """Build the worker.

    Unpickling happens here, so that a failed import is reported like any error.
    """
    return cloudpickle.loads(pickled).reply(heartbeat)


class _RemoteHost:
    def __init__(self, build: bytes) -> None:
        self._heartbeat = Heartbeat()
        # At the first call, for an OpenGL context belongs to the thread that made it.
        self._host = functools.cache(lambda: Host(Call(_build, (build,), {}), self._heartbeat))

    def answer(self, call: Call) -> Any:
        torch.set_num_threads(1)
        return self._host().answer(call)

    def close(self) -> None:
        self._host().close()

    def heartbeat(self) -> int:
        return self._heartbeat.read()


class RayHandle(RemoteHandle[Worker]):
    def __init__(self, remote: Any, name: str, build: Call) -> None:
        super().__init__(name)
        self._host = remote.remote(cloudpickle.dumps(build))
        self._bell, self._ringer = socket.socketpair()  # Lets one wait cover pipes and Ray alike.
        self._beat: Any = None

    def fileno(self) -> int:
        return self._bell.fileno()

    def _send(self, call: Call) -> None:
        self._reply = self._host.answer.remote(call).future()
        self._reply.add_done_callback(self._ring)

    def _ring(self, _: object) -> None:
        with suppress(OSError):
            self._ringer.send(b"!")

    def receive(self) -> None:
        self._bell.recv(1)
        if error := self._reply.exception():
            self._settle(WorkerLost(f"was lost ({type(error).__name__})"))
        else:
            self._settle(self._reply.result())

    def _read_heartbeat(self) -> int:
        asked = self._beat
        if asked is None or asked.done():
            self._beat = self._host.heartbeat.options(concurrency_group="beat").remote().future()
        answered = asked is not None and asked.done() and not asked.exception()
        return int(asked.result()) if answered else self._last_beat

    def _end(self, gently: bool) -> None:
        import ray

        if gently:  # One that is busy would have to finish its round first.
            ray.wait([self._host.close.remote()], timeout=2 if self._call.cancelled() else 30)
        with suppress(Exception):  # A stop signal to the whole group may have ended Ray itself.
            ray.kill(self._host)
        self._bell.close()
        self._ringer.close()
