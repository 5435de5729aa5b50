"""Ray actors that each hold one engine, and the handing of cases to them."""

import logging
import os
import warnings
from collections import Counter, deque
from collections.abc import Generator, Sequence
from typing import Any

import ray

from .._commands import Report
from .._errors import CuboidWarning, DeviceError, Error, InvalidError
from .._jobs import Job
from ._cases import Case, Settings

_ATTEMPTS = 3
_LOGGER = logging.getLogger("cuboid")


class Worker:
    def __init__(self, settings: Settings, threads: int) -> None:
        options: dict[str, Any] = {**settings.options, "threads": threads}
        self._settings = settings
        self._job = Job(settings.model, **options)

    def run(self, case: Case) -> Report:
        try:
            case.check_record()
            source = case.source(self._settings)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", CuboidWarning)
                if self._settings.command == "segment":
                    report = self._job.segment(case.inputs, case.output)
                else:
                    report = self._job.classify(case.inputs[0])
            row = case.row(report=report, warnings=[str(warning.message) for warning in caught])
            case.keep(row, source)
        except DeviceError:
            raise  # a GPU's fault can outlast the call, so a new process takes over
        except Error as error:
            return case.row(error=str(error))
        return row


def _share_out(settings: Settings, workers: int | None) -> tuple[int, int, dict[str, int]]:
    """How many workers there are, the threads of each, and what Ray reserves for each."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    device = str(settings.options.get("device", "auto"))
    gpus = 0 if device == "cpu" else int(sum(node.get("GPU", 0) for node in nodes))
    on_gpu = gpus > 0 or device.startswith("cuda")
    if on_gpu and not gpus and workers is None:
        raise DeviceError("the Ray cluster has no GPU; to wait for some, give `workers`")
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1] or [1]
    threads = int(str(settings.options.get("threads", 0)))
    if workers is None:
        workers = gpus or sum(count // (threads or min(cores)) for count in cores) or 1
    threads = threads or max(1, min(*cores, sum(cores) // workers))
    # Ray would wait for ever for more cores than a node has.
    reserved = {"num_gpus": 1, "num_cpus": 1} if on_gpu else {"num_cpus": min(threads, max(cores))}
    return workers, threads, reserved


def _join_cluster() -> bool:
    """None is ever started: Ray's head asks the clouds' metadata addresses, whatever it is told."""
    address = os.environ.get("RAY_ADDRESS") or "local"
    if not ray.is_initialized() and address != "local":
        ray.init(address)
    return bool(ray.is_initialized())


def run_on_cluster(
    settings: Settings, cases: Sequence[Case], workers: int | None
) -> Generator[tuple[Case, Report], None, None]:
    """Yields each case's row as it comes. A worker that dies is replaced."""
    if workers is not None and workers < 1:
        raise InvalidError(f"workers is {workers}, but must be at least 1")
    if not cases:
        return
    if not _join_cluster():
        if workers not in (None, 1):
            raise InvalidError(f"{workers} workers need a cluster; call ray.init() first")
        _LOGGER.info("there is no Ray cluster, so this process takes the files one by one")
        alone = Worker(settings, int(str(settings.options.get("threads", 0))))
        yield from ((case, alone.run(case)) for case in cases)
        return
    workers, threads, reserved = _share_out(settings, workers)
    actor_class = ray.remote(**reserved)(Worker)
    waiting = deque(cases)
    running: dict[Any, tuple[Any, Case]] = {}
    deaths: Counter[Case] = Counter()

    def hand_over(actor: Any | None) -> None:
        if waiting:
            actor = actor or actor_class.remote(settings, threads)
            case = waiting.popleft()
            running[actor.run.remote(case)] = actor, case
        elif actor is not None:
            ray.kill(actor)  # an actor with a case may be waiting for its place

    try:
        for _ in range(workers):
            hand_over(None)
        while running:
            [ready], _ = ray.wait(list(running))
            actor, case = running.pop(ready)
            row = None
            try:
                row = ray.get(ready)
            except ray.exceptions.RayError as error:
                ray.kill(actor)
                actor = None
                deaths[case] += 1
                if deaths[case] < _ATTEMPTS:
                    waiting.append(case)
                else:
                    cause = getattr(error, "cause", None) or error
                    row = case.row(error=f"{_ATTEMPTS} workers failed on it; the last: {cause}")
            hand_over(actor)
            if row is not None:
                yield case, row
    finally:
        for actor, _ in running.values():
            ray.kill(actor)
