"""All that runs inside a Dask worker: a thread for each run, which keeps that run's host and passes it orders.

None of the user's code is imported here, so the worker stays as it was, for other users and for the next run.
"""

import asyncio
import contextlib
import functools
import itertools
import pickle
import tempfile
import threading
import time
from concurrent.futures import Future
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, cast

from shardwriter.events import Message
from shardwriter.runtime.child import Child
from shardwriter.runtime.dask.host import Order, serve
from shardwriter.runtime.dask.lease import LEASE_SECONDS, Lease

TOPIC = "shardwriter"
_SECONDS_BETWEEN_LOOKS = 0.5

_agents: dict[tuple[Path, str], "_WorkerAgent"] = {}
_lock = threading.Lock()


class HostGone(Exception):
    """The order may be given again."""


async def admit(lease: Lease, dask_worker: Any) -> None:
    """Raises if this worker is unfit for the run."""
    await asyncio.to_thread(_agent_for(lease, dask_worker).require_started)


def run_order(lease: Lease, order: Order) -> bytes:
    """The Dask task."""
    from distributed import get_worker

    agent = _agent_for(lease, get_worker())
    agent.require_started()
    if isinstance(order.pickled_job, Path):
        order = Order(order.stage, order.pickled_job.read_bytes())
    return agent.ask(order)


async def end_stage(lease: Lease, stage: int, dask_worker: Any) -> bytes | None:
    agent = _agents.get((lease.folder, dask_worker.address))
    return await asyncio.to_thread(agent.ask, Order(stage, None)) if agent else None


def _agent_for(lease: Lease, worker: Any) -> "_WorkerAgent":
    key = lease.folder, worker.address
    with _lock:
        if key not in _agents:
            _agents[key] = _WorkerAgent(lease, worker)
        return _agents[key]


class _WorkerAgent:
    def __init__(self, lease: Lease, worker: Any) -> None:
        self._lease = lease
        self._worker = worker
        self._key = lease.folder, worker.address
        self._host: Future[Child] = Future()
        self._numbers = itertools.count()
        self._asked: dict[int, Future[bytes]] = {}
        self._ending: BaseException | None = None
        # A child dies with the thread that started it, so that must be this one and not a task's.
        threading.Thread(target=self._keep, name="shardwriter", daemon=True).start()

    def require_started(self) -> None:
        self._host.result()

    def ask(self, order: Order) -> bytes:
        host, answer = self._host.result(), Future[bytes]()
        with _lock:
            if self._ending:
                raise self._ending
            number = next(self._numbers)
            self._asked[number] = answer
        with contextlib.suppress(OSError):  # Its death is found by the agent's thread.
            host.channel.send((number, order))
        return answer.result()

    def _keep(self) -> None:
        worker, address = self._worker, self._key[1]
        ending: BaseException
        try:
            self._lease.require_fit(address)
            with tempfile.TemporaryDirectory(dir=worker.local_directory, ignore_cleanup_errors=True) as folder:
                size = worker.state.nthreads, worker.memory_manager.memory_limit
                host = Child.spawn(pickle.dumps(functools.partial(serve, self._lease, address, *size, Path(folder))))
                try:
                    self._host.set_result(host)
                    self._relay(host)
                finally:
                    ending = HostGone(f"the build process on the Dask worker {address} {host.kill()}")
        except Exception as error:
            ending = error
        with _lock:
            self._ending = ending
            del _agents[self._key]
        if not self._host.done():
            self._host.set_exception(ending)
        for answer in self._asked.values():
            answer.set_exception(ending)

    def _relay(self, host: Child) -> None:
        """Pass on the host's answers until the host dies, or the run has ended or fallen silent."""
        lease, renewed, looked = self._lease.heartbeat(), time.monotonic(), time.monotonic()
        with contextlib.suppress(EOFError):
            while lease is not None and looked - renewed < LEASE_SECONDS and not host.ending():
                if wait([cast(Any, host.channel)], _SECONDS_BETWEEN_LOOKS):
                    self._take(host.channel.receive())
                if time.monotonic() - looked >= _SECONDS_BETWEEN_LOOKS:
                    before, lease, looked = lease, self._lease.heartbeat(), time.monotonic()
                    renewed = renewed if lease == before else looked

    def _take(self, message: Message | tuple[int, bytes]) -> None:
        if isinstance(message, Message):
            self._worker.log_event(TOPIC, [self._lease.folder.name, f"On {self._key[1]}: {message.text}"])
        else:
            self._asked.pop(message[0]).set_result(message[1])
