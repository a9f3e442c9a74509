"""Shares the machine among the work that is ready.

Threads are cheap here, since they only wait for processes. So each piece of work gets one, and what is rationed is the
slot that a process needs in order to start. A thread that holds a slot never waits for another thread.
"""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from enum import IntEnum
from threading import Condition, Lock, Thread
from typing import Any, TypeVar

from msgspec import Struct

T = TypeVar("T")
U = TypeVar("U")


def _settle(future: Future[T], work: Callable[[], T]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)


def start(work: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    Thread(target=_settle, args=(future, work)).start()
    return future


def side_by_side(work: Callable[[U], T], items: Iterable[U]) -> list[T]:
    """Raises the first error, but only once all the work has ended."""
    futures = [start(lambda item=item: work(item)) for item in items]  # type: ignore[misc]
    while wait(futures, timeout=0.5).not_done:  # a signal that another thread took is handled only when this one wakes
        pass
    return [future.result() for future in futures]


class Once:
    """Does each piece of work once, in the thread that first asks. The others wait and share its result or error."""

    def __init__(self) -> None:
        self._work: dict[Hashable, Future[Any]] = {}
        self._lock = Lock()

    def __call__(self, key: Hashable, work: Callable[[], T]) -> T:
        ours: Future[T] = Future()
        with self._lock:
            future: Future[T] = self._work.setdefault(key, ours)
        if future is ours:
            _settle(future, work)
        return future.result()


class Rank(IntEnum):
    """Which work goes first. A suite's rank is SUITE, plus its check's place among the checks."""

    KIT = 0
    BUILD = 1
    CANARY = 2
    SUITE = 3
    QUIET = 100  # in place of SUITE, for tests that want the GPU to themselves. They start beside no lower rank
    BENCHMARK = 1000


class Slot(Struct, eq=False):
    """What one process needs of the machine."""

    rank: int
    cores: int = 1  # with all of them, it runs alone
    gpu_memory: float = 0.0  # as a share of all that the GPUs have
    resource: Hashable = None  # two slots that name the same one take turns
    shares: bool = False  # unless both share it
    number: int = 0  # the lowest that no running neighbour has
    crowded: bool = False  # something else ran beside it at some time


class Scheduler:
    def __init__(self, cores: int) -> None:
        self.cores = cores
        self._waiting: list[Slot] = []
        self._running: list[Slot] = []
        self._changed = Condition()

    @contextmanager
    def hold(self, slot: Slot) -> Iterator[Slot]:
        self._enter(slot)
        try:
            yield slot
        finally:
            self._leave(slot)

    def take_turns(self, slot: Slot, cores: int) -> None:
        """Give up a slot that is held, and get it back with its resource to itself and at least so many cores."""
        cores = max(slot.cores, min(cores, self.cores))
        if slot.shares or cores > slot.cores:
            self._leave(slot)
            slot.cores, slot.shares, slot.crowded = cores, False, False
            self._enter(slot)

    def _enter(self, slot: Slot) -> None:
        with self._changed:
            self._waiting.append(slot)
            self._changed.wait_for(lambda: slot is self._next())
            self._waiting.remove(slot)
            taken = {other.number for other in self._running}
            slot.number = next(number for number in itertools.count() if number not in taken)
            self._running.append(slot)
            for other in self._running if len(self._running) > 1 else ():
                other.crowded = True
            self._changed.notify_all()

    def _leave(self, slot: Slot) -> None:
        with self._changed:
            self._running.remove(slot)
            self._changed.notify_all()

    def _is_busy(self, slot: Slot) -> bool:
        holders = (other for other in self._running if slot.resource is not None and other.resource == slot.resource)
        return any(not (slot.shares and other.shares) for other in holders)

    def _next(self) -> Slot | None:
        """The lowest rank goes first. A slot that waits for cores is not overtaken, or a wide one would never start."""
        if not self._running:
            return min(self._waiting, key=lambda slot: slot.rank)
        free_memory = 1 - sum(slot.gpu_memory for slot in self._running)
        ready = (slot for slot in self._waiting if not self._is_busy(slot) and slot.gpu_memory <= max(0, free_memory))
        first = min(ready, key=lambda slot: slot.rank, default=None)
        if not first or any((first.rank < Rank.QUIET) != (other.rank < Rank.QUIET) for other in self._running):
            return None
        return first if sum(slot.cores for slot in (first, *self._running)) <= self.cores else None
