"""Decodes a whole input: as one batch, or as waves of batches through a ring of slots."""

import io
import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from typing import Any, Self

from decoder.buffer import Buffer, Memory, View
from decoder.content import ContentCheck
from decoder.frames import Scanner
from decoder.slot import Baton, Decoded, Run, Slot

DEFAULT_LIMIT = 1 << 30


class Decoder:
    """Decodes all blocks as one batch. A source or target is a Buffer, or anything that a Buffer can share.

    A refused input raises FrameError and leaves the decoder usable. Calls from several threads take turns.
    """

    def __init__(self, slots: Sequence[Slot]) -> None:
        self.slots = slots
        self._turn = threading.Lock()

    def decode(self, source: Any, *, limit: int = DEFAULT_LIMIT) -> bytes:
        output = io.BytesIO()
        self.stream(source, output.write, limit=limit)
        return output.getvalue()

    def decode_into(self, source: Any, target: Any) -> int:
        """Decode to the start of `target`, whose size is the limit, and return the size of the output."""
        with _as_buffer(target).lock(write=True) as view:
            return self._run(source, view, len(view), None)

    def stream(self, source: Any, write: Callable[[memoryview], object], *, limit: int = DEFAULT_LIMIT) -> int:
        """Pass the output to `write`, in pieces that last only for that call. It is verified once this returns."""
        return self._run(source, None, limit, write)

    def close(self) -> None:
        with self._turn:
            for slot in self.slots:
                slot.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, source: Any, target: View | None, limit: int, write: Callable[[memoryview], object] | None) -> int:
        if limit < 0:
            raise ValueError("the output limit cannot be negative")
        with self._turn, ExitStack() as locks:
            view = locks.enter_context(_as_buffer(source).lock())
            if target and view.address < target.address + len(target) and target.address < view.address + len(view):
                raise ValueError("the source and the target overlap")
            if view.memory is Memory.DEVICE:  # the frame format is read on the host
                on_device, view = view, locks.enter_context(Buffer.allocate(len(view)).lock(write=True))
                self.slots[0].queue.copy(view, on_device)
                self.slots[0].queue.wait()
            content, size = ContentCheck(self.slots[0].queue.library), 0
            for decoded in locks.enter_context(closing(self._batches(Run(view, target, limit)))):
                content.add(decoded)
                size += int(decoded.bounds[-1])
                if write:
                    write(decoded.output)
            return size

    def _batches(self, run: Run) -> Generator[Decoded, None, None]:
        (slot,) = self.slots
        for batch in Scanner(run.source.data(), run.limit).batches():
            try:
                yield slot.decode(run, batch, Baton.first(), Baton())
            finally:
                slot.release()


class WaveDecoder(Decoder):
    """Gives each slot a thread, so that scanning, gathering, transfers, kernels and the checksum all overlap."""

    def __init__(self, slots: Sequence[Slot], wave_bytes: int) -> None:
        super().__init__(slots)
        self._wave_bytes = wave_bytes
        self._threads = ThreadPoolExecutor(len(slots), "lz4-wave", initializer=slots[0].queue.enter_thread)

    def close(self) -> None:
        super().close()
        self._threads.shutdown()

    def _batches(self, run: Run) -> Generator[Decoded, None, None]:
        flying: deque[tuple[Slot, Future[Decoded]]] = deque()

        def land(keep: int) -> Generator[Decoded, None, None]:
            while len(flying) > keep:
                slot, future = flying[0]
                yield future.result()
                slot.release()
                flying.popleft()

        batches = Scanner(run.source.data(), run.limit).batches(self._wave_bytes)
        baton = Baton.first()
        try:
            for batch, slot in zip(batches, itertools.cycle(self.slots)):
                yield from land(keep=len(self.slots) - 1)
                before, baton = baton, Baton()
                flying.append((slot, self._threads.submit(slot.decode, run, batch, before, baton)))
            yield from land(keep=0)
        finally:
            wait([future for _, future in flying])  # they still use the source, the target and their slots
            for slot, _ in flying:
                slot.release()


def _as_buffer(memory: Any) -> Buffer:
    return memory if isinstance(memory, Buffer) else Buffer(memory)
