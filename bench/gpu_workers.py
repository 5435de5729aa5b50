"""Worker processes that prepare side by side, and take turns on the GPU.

A worker sends lines of JSON to the pool, and waits for a line in answer to each.
"""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import itertools
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Message = dict[str, Any]


class Channel:
    """A worker's end. What else the worker prints goes to its log."""

    def __init__(self) -> None:
        self.job: Message = json.loads(sys.argv[1])
        self._pipe = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)

    def send(self, **message: object) -> None:
        print(json.dumps(message), file=self._pipe, flush=True)
        if not sys.stdin.readline():
            raise SystemExit("the pool has ended")

    @contextlib.contextmanager
    def holding(self, what: str) -> Iterator[None]:
        """The "gpu" alone; a "share" of it, where nothing is timed; or within the first, all
        "cores" too, while the other workers are stopped."""
        asked = time.monotonic()
        self.send(take=what)
        taken = time.monotonic()
        try:
            yield
        finally:
            self.send(give=what)
            print(f"{what}: waited {taken - asked:.1f} s, held {time.monotonic() - taken:.1f} s")


class Seats:
    """A semaphore that serves the lowest rank first."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: list[tuple[int, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()

    async def take(self, rank: int) -> None:
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (rank, next(self._arrivals), turn))
        self._serve()
        await turn

    def give(self) -> None:
        self._free += 1
        self._serve()

    def _serve(self) -> None:
        while self._free > 0 and self._waiting:
            turn = heapq.heappop(self._waiting)[2]
            if not turn.cancelled():
                self._free -= 1
                turn.set_result(None)


@dataclass
class Worker:
    script: Path
    job: Message
    log: Path
    rank: int
    on_message: Callable[[Message], None]
    environment: dict[str, str] = field(default_factory=dict)


class Pool:
    """A worker is killed if it is silent for `silence_s`, or for `turn_s` while it has the GPU."""

    def __init__(self, sharers: int, silence_s: float, turn_s: float) -> None:
        self.may_time = asyncio.Event()  # to be set once no worker needs a share any more
        self._seats = {"gpu": Seats(1), "share": Seats(sharers)}
        self._silence_s, self._turn_s = silence_s, turn_s
        self._groups: set[int] = set()

    async def run(self, worker: Worker) -> str:
        """Returns how the worker ended."""
        with worker.log.open("w") as log:
            process = await asyncio.create_subprocess_exec(
                sys.executable,
                "-u",
                worker.script,
                json.dumps(worker.job),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                env=os.environ | worker.environment,
                process_group=0,
            )
        self._groups.add(process.pid)
        held: set[str] = set()
        try:
            await self._serve(worker, process, held)
        except TimeoutError:
            return "it took too long"
        finally:
            self._groups.remove(process.pid)
            _signal({process.pid}, signal.SIGKILL)
            await process.wait()
            for what in held:
                self._give(what)
        return (worker.log.read_text(errors="replace").strip().splitlines() or ["it died"])[-1]

    async def _serve(
        self, worker: Worker, process: asyncio.subprocess.Process, held: set[str]
    ) -> None:
        assert process.stdin and process.stdout
        while line := await asyncio.wait_for(
            process.stdout.readline(), self._turn_s if "gpu" in held else self._silence_s
        ):
            message = json.loads(line)
            if "take" in message:
                await self._take(message["take"], worker.rank, process.pid)
                held.add(message["take"])
            elif "give" in message:
                held.remove(message["give"])
                self._give(message["give"])
            else:
                worker.on_message(message)
            process.stdin.write(b"\n")

    async def _take(self, what: str, rank: int, group: int) -> None:
        if what == "cores":
            _signal(self._groups - {group}, signal.SIGSTOP)
            return
        if what == "gpu":
            await self.may_time.wait()
        await self._seats[what].take(rank)

    def _give(self, what: str) -> None:
        if what == "cores":
            _signal(self._groups, signal.SIGCONT)
        else:
            self._seats[what].give()


def _signal(groups: set[int], number: int) -> None:
    for group in groups:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, number)
