"""Actors on a Ray cluster. Each call carries weights out, and its reply carries rows back."""

import dataclasses
import functools
import logging
import os
import signal
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import cloudpickle
import torch

from rlrun.backends.handles import Host, RemoteWorker, Reply, Worker
from rlrun.config.schedule import Schedule
from rlrun.config.schema import Config
from rlrun.core.errors import RunError
from rlrun.core.heartbeat import Heartbeat
from rlrun.core.signals import STOP_SIGNALS
from rlrun.core.spec import Arrays
from rlrun.envs.environment import Task
from rlrun.workers.code_bundle import CodeBundle
from rlrun.workers.exchange import Exchange

# Opting out of usage statistics is not enough to keep a cluster to itself; see docs/clusters.md.
_LOOPBACK_ONLY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@contextmanager
def cluster(config: Config) -> Iterator[Callable[..., Worker]]:
    """Join the cluster at `ray_address`, or the one that this process is in, or start one."""
    if not config.ray_address:
        os.environ.update(_LOOPBACK_ONLY)  # Ray reads them when it is imported.
    import ray

    with ExitStack() as stack:
        if not ray.is_initialized():
            handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
            try:
                if config.ray_address:
                    ray.init(config.ray_address, logging_level=logging.ERROR)
                else:
                    _start_local(config, Path(_home().name))
            except (ConnectionError, ValueError) as error:
                raise RunError(f"Cannot reach Ray at {config.ray_address}: {error}") from None
            stack.callback(ray.shutdown)
            for number, handler in handlers.items():  # Ray's own would exit without saving.
                with suppress(ValueError, TypeError):
                    signal.signal(number, handler)
        # Share CPUs out where there are fewer than actors, rather than wait for ever.
        cpus = min(1, ray.cluster_resources().get("CPU", 0) * 100 // config.actors.count / 100) or 1
        options: Any = {"concurrency_groups": {"heartbeat": 1}}
        remote: Any = ray.remote(**options)(_RemoteHost)
        yield functools.partial(
            RayActor, remote.options(num_cpus=cpus, scheduling_strategy="SPREAD")
        )


@functools.cache
def _home() -> tempfile.TemporaryDirectory[str]:
    """One for the process: Ray writes its token there once, and later clusters need it too."""
    return tempfile.TemporaryDirectory()


def _start_local(config: Config, home: Path) -> None:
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
            num_cpus=config.actors.count,
            object_store_memory=200_000_000,
            include_dashboard=False,
            logging_level=logging.ERROR,
            _node_ip_address="127.0.0.1",
        )
    finally:
        os.environ["HOME"] = real_home


@dataclasses.dataclass
class _Mailbox:
    """An actor's link where it shares no memory with the learner."""

    delivered: Arrays = dataclasses.field(default_factory=dict)
    written: list[tuple[int, int, Arrays]] = dataclasses.field(default_factory=list)

    def weights(self, version: int) -> Arrays:
        return self.delivered

    def write(self, ring: int, at: int, rows: Arrays) -> None:
        self.written.append((ring, at, rows))


class _RemoteHost:
    def __init__(self, build: Callable[..., Any], parcel: CodeBundle, arguments: bytes) -> None:
        self._heartbeat, self._mailbox = Heartbeat(), _Mailbox()
        self._folder = tempfile.TemporaryDirectory()

        def unpack(heartbeat: Heartbeat) -> Any:
            torch.set_num_threads(1)
            task = parcel.open(Path(self._folder.name))
            return build(heartbeat, self._mailbox, task, *cloudpickle.loads(arguments))

        # At the first call, for an OpenGL context belongs to the thread that made it.
        self._host = functools.cache(lambda: Host(self._heartbeat, unpack, ()))

    def call(self, method: str, arguments: tuple[Any, ...], weights: Arrays) -> tuple[Reply, Any]:
        self._mailbox.delivered, self._mailbox.written = weights, []
        return self._host().call(method, arguments), self._mailbox.written

    def close(self) -> None:
        self._host().close()
        self._folder.cleanup()

    def heartbeat(self) -> int:
        return self._heartbeat.read()


class RayActor(RemoteWorker):
    def __init__(
        self,
        remote: Any,
        name: str,
        timeout: float,
        build: Callable[..., Any],
        exchange: Exchange,
        task: Task,
        schedule: Schedule,
        *arguments: Any,
    ) -> None:
        super().__init__(name, timeout)
        self._exchange, self._schedule = exchange, schedule
        self._handle = remote.remote(
            build, CodeBundle.pack(task), cloudpickle.dumps((schedule, *arguments))
        )
        self._bell, self._ringer = socket.socketpair()  # Lets one wait cover pipes and Ray alike.
        self._heartbeat: Any = None

    def fileno(self) -> int:
        return self._bell.fileno()

    def _send(self, method: str, arguments: tuple[Any, ...]) -> None:
        (round_,) = arguments
        weights = self._exchange.weights(self._schedule.version(round_))
        self._call = self._handle.call.remote(method, arguments, weights).future()
        self._call.add_done_callback(self._ring)

    def _ring(self, _: object) -> None:
        with suppress(OSError):
            self._ringer.send(b"!")

    def collect(self) -> None:
        self._bell.recv(1)
        if error := self._call.exception():
            self._reply = Reply(error=f"was lost ({type(error).__name__})", lost=True)
            return
        self._reply, written = self._call.result()
        for rows in written:
            self._exchange.write(*rows)

    def watch(self, seconds: float) -> None:
        answered = self._heartbeat is not None and self._heartbeat.done()
        good = answered and not self._heartbeat.exception()
        self._note_pulse(self._heartbeat.result() if good else self._last_pulse, seconds)
        if answered or self._heartbeat is None:
            self._heartbeat = (
                self._handle.heartbeat.options(concurrency_group="heartbeat").remote().future()
            )

    def stop(self) -> None:
        import ray

        if self._can_close:
            ray.wait([self._handle.close.remote()], timeout=2)
        with suppress(Exception):  # A stop signal to the whole group may have ended Ray itself.
            ray.kill(self._handle)
        self._bell.close()
        self._ringer.close()
