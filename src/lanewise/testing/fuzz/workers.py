"""Processes that search. One that hangs, crashes or loses its GPU costs a case, and another takes its place."""

from __future__ import annotations

import faulthandler
import math
import multiprocessing
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from lanewise.testing.fuzz.execution import DeviceLost
from lanewise.testing.fuzz.fuzzer import Outcome


class Batch(NamedTuple):
    search: Callable[..., Outcome]
    cases: int
    seed: str
    backends: Sequence[str]
    shrinks: int
    environment: dict[str, str]


class Result(NamedTuple):
    programs: dict[bytes, int]
    mix: Counter[str]
    report: str | None
    ends_worker: bool = False


@dataclass
class _Worker:
    process: BaseProcess
    batch: Batch | None = None
    recipe: str = "unknown"
    deadline: float = math.inf
    """Of the case that it last announced."""


def _serve(parent: Connection) -> None:
    faulthandler.enable()
    while True:
        try:
            batch: Batch = parent.recv()
        except EOFError:
            return
        os.environ.update(batch.environment)
        try:
            outcome = batch.search(batch.cases, batch.seed, batch.backends, batch.shrinks, parent.send)
        except DeviceLost as error:
            parent.send(Result({}, Counter(), str(error), ends_worker=True))
            return
        parent.send(Result(outcome.programs, outcome.mix, outcome.finding and str(outcome.finding)))


class Workers:
    def __init__(self, patience: float) -> None:
        """A case may take `patience` seconds."""
        self._patience = patience
        self._workers: dict[Connection, _Worker] = {}

    @property
    def running(self) -> list[Batch]:
        return [worker.batch for worker in self._workers.values() if worker.batch]

    def start(self, batch: Batch) -> None:
        pipe = next((pipe for pipe, worker in self._workers.items() if not worker.batch), None) or self._spawn()
        self._workers[pipe] = _Worker(self._workers[pipe].process, batch)
        pipe.send(batch)

    def _spawn(self) -> Connection:
        context = multiprocessing.get_context("spawn")  # Neither CUDA nor LLVM's threads survive a fork.
        pipe, other_end = context.Pipe()
        process = context.Process(target=_serve, args=(other_end,), daemon=True)
        process.start()
        other_end.close()
        self._workers[pipe] = _Worker(process)
        return pipe

    def finished(self) -> Iterator[tuple[Batch, Result]]:
        """The batches that end within a second, each with its result."""
        wait(list(self._workers), 1)
        for pipe, worker in list(self._workers.items()):
            batch, result = worker.batch, self._hear(pipe, worker)
            if result is None:
                continue
            worker.batch = None
            if result.ends_worker:
                self._end(pipe)
                result = result._replace(report=f"{result.report}\n\nrecipe {worker.recipe}")
            if batch:
                yield batch, result

    def _hear(self, pipe: Connection, worker: _Worker) -> Result | None:
        try:
            while pipe.poll():
                if isinstance(message := pipe.recv(), Result):
                    return message
                worker.recipe, worker.deadline = str(message), time.monotonic() + self._patience
        except (EOFError, ConnectionError):
            return Result({}, Counter(), "a worker crashed.", ends_worker=True)
        if worker.batch and time.monotonic() > worker.deadline:
            return Result({}, Counter(), f"a case did not end in {self._patience:g} s.", ends_worker=True)
        return None

    def _end(self, pipe: Connection) -> None:
        process = self._workers.pop(pipe).process
        process.kill()
        process.join(5)
        pipe.close()

    def close(self) -> None:
        for pipe in list(self._workers):
            self._end(pipe)
