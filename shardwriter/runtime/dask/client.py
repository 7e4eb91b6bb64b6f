"""The process that holds a run's Dask client. Its threads would make the build's own process unsafe to fork."""

import asyncio
import contextlib
import functools
import importlib.metadata
import logging
import pickle
import platform
import threading
import time
import warnings
from collections.abc import Coroutine
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

from shardwriter.errors import BuildError, ShardwriterError
from shardwriter.events import Message
from shardwriter.options import Scheduler
from shardwriter.runtime.channel import Channel
from shardwriter.runtime.dask import agent
from shardwriter.runtime.dask.host import Order
from shardwriter.runtime.dask.lease import Lease
from shardwriter.runtime.executor import portable

_SECONDS_BETWEEN_LOOKS = 1.0
_SECONDS_TO_ANSWER = 60.0
_MAX_TRIES = 3


@dataclass(frozen=True)
class Roster:
    threads: int
    memory_a_thread: int | None  # on the worker with the least, if any has a limit


def serve(scheduler: Scheduler, lease: Lease, channel: Channel) -> None:
    """Receives (number, order), or None to drop all orders in hand.

    Sends a `Roster` once the workers are found fit and whenever it changes, (number, pickled answer), a `Message`,
    or the error that ends it.
    """
    warnings.simplefilter("ignore")  # Of the version differences that Dask warns about, we refuse those that matter.
    threading.Thread(target=_keep_renewing, args=(lease,), daemon=True).start()
    asyncio.run(_Client(scheduler, lease, channel).run())


def _keep_renewing(lease: Lease) -> None:
    while True:
        lease.renew()
        time.sleep(_SECONDS_BETWEEN_LOOKS)


class _Client:
    def __init__(self, scheduler: Scheduler, lease: Lease, channel: Channel) -> None:
        self._scheduler = scheduler
        self._lease = lease
        self._channel = channel
        self._in_hand: set[asyncio.Task[None]] = set()
        self._dask: Any = None

    async def run(self) -> None:
        await self._reporting_failure(self._follow_cluster())
        await asyncio.Event().wait()  # The build ends us, once it has read why.

    async def _follow_cluster(self) -> None:
        await self._connect()
        if not (await self._roster()).threads:
            await self._send(Message(f"Waiting for a worker to join {self._scheduler.address}."))
        while not (await self._roster()).threads:
            await asyncio.sleep(0.2)
        await self._admit_workers()
        threading.Thread(target=self._receive, args=(asyncio.get_running_loop(),), daemon=True).start()
        last = None
        while True:
            if (roster := await self._roster()) != last:
                await self._send(last := roster)
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)

    async def _connect(self) -> None:
        import distributed

        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        address, security = self._scheduler.address, pickle.loads(self._scheduler.pickled_security)
        try:
            self._dask = await distributed.Client(address, security=security, asynchronous=True, name="shardwriter")
        except Exception as error:
            text = (
                f"Can't connect to a Dask scheduler at {address}: {error}. Check --scheduler, and that it is running."
            )
            raise BuildError(text) from None
        self._dask.subscribe_topic(agent.TOPIC, self._relay)

    async def _relay(self, event: tuple[float, list[str]]) -> None:
        run, text = event[1]
        if run == self._lease.folder.name:
            await self._send(Message(text, warning=True))

    async def _roster(self) -> Roster:
        workers = (await self._dask.scheduler.identity(n_workers=-1))["workers"].values()
        shares = [each["memory_limit"] // each["nthreads"] for each in workers if each["memory_limit"]]
        return Roster(sum(each["nthreads"] for each in workers), min(shares, default=None))

    async def _admit_workers(self) -> None:
        """One that joins later, or fails to answer now, is checked when it gets its first job."""
        # Only the standard library is asked at first, since our own code may not load there.
        pythons = await self._on_every_worker(platform.python_version)
        ours = await self._on_every_worker(importlib.metadata.version, "shardwriter")
        for worker, python in pythons.items():
            if isinstance(python, str) and isinstance(ours.get(worker), str | ImportError):
                found = {"Python": python.rpartition(".")[0]}
                found |= {"shardwriter": ours[worker]} if isinstance(ours[worker], str) else {}
                self._lease.require_versions(worker, found, ("Python", "shardwriter"))
        for verdict in (await self._on_every_worker(agent.admit, self._lease)).values():
            if isinstance(verdict, ShardwriterError):
                raise verdict

    async def _on_every_worker(self, function: Any, *arguments: object) -> dict[str, Any]:
        answers: dict[str, Any] = {}
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_ANSWER):
                answers = await self._dask.run(function, *arguments, on_error="return")
        return answers

    def _receive(self, loop: asyncio.AbstractEventLoop) -> None:
        with contextlib.suppress(EOFError):
            while True:
                loop.call_soon_threadsafe(self._take, self._channel.receive())

    def _take(self, message: tuple[int, Order] | None) -> None:
        if message is None:
            for task in self._in_hand:
                task.cancel()
        else:
            task = asyncio.create_task(self._reporting_failure(self._carry_out(*message)))
            self._in_hand.add(task)
            task.add_done_callback(self._in_hand.discard)

    async def _carry_out(self, number: int, order: Order) -> None:
        if order.pickled_job:
            answer = await self._run_job(order)
        else:
            answers = (await self._on_every_worker(agent.end_stage, self._lease, order.stage)).values()
            errors = (each for each in answers if isinstance(each, bytes) and pickle.loads(each))
            answer = next(errors, pickle.dumps(None))
        await self._send((number, answer))

    async def _run_job(self, order: Order) -> bytes:
        from distributed import KilledWorker

        task = functools.partial(agent.run_order, self._lease, order)  # Dask would search arguments for its keys.
        for _ in range(_MAX_TRIES):
            future = self._dask.submit(task, pure=False)
            try:
                answer: bytes = await future
                return answer
            except (agent.HostGone, KilledWorker, CancelledError) as error:
                reason = error  # Dask itself has already run it again after each worker that it lost.
            finally:
                future.release()
        raise BuildError(
            f"The cluster failed {_MAX_TRIES} times to run one job, the last time because {reason}. SIGKILL mostly "
            "means that the machine ran out of memory: see the workers' logs."
        )

    async def _reporting_failure(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except Exception as error:
            if isinstance(error, ShardwriterError):
                await self._send(portable(error))
            elif self._dask is None or (self._dask.status == "running" and not isinstance(error, OSError)):
                await self._send(BuildError(f"The Dask cluster failed: {error!r}. See its logs."))
            else:
                await self._send(BuildError(f"The Dask scheduler at {self._scheduler.address} is gone."))

    async def _send(self, message: object) -> None:
        await asyncio.to_thread(self._channel.send, message)  # The build may be busy, and Dask must not wait for it.
