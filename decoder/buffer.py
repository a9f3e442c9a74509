"""One class for host, pinned and device memory, whether its own or another owner's."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Self

import numpy as np

DLPACK_ON_GPU = (2, 13)  # kDLCUDA, kDLCUDAManaged


class Memory(Enum):
    HOST = "host"
    PINNED = "pinned"
    DEVICE = "device"


class LockError(RuntimeError):
    """A buffer or a view was used when its lock forbids it."""


@dataclass
class _Lease:
    """What the views of one lock share. Holding `array` keeps the owner from moving or freeing the memory."""

    array: Any
    address: int
    memory: Memory
    lent: list[memoryview] = field(default_factory=list)

    def end(self) -> None:
        self.array = None
        for window in self.lent:
            with suppress(BufferError):  # it was exported again, and that export keeps the memory alive
                window.release()


class View:
    """A range of a locked buffer. Any use of its memory after the unlock raises."""

    def __init__(self, lease: _Lease, start: int, size: int) -> None:
        self._lease, self._start, self._size = lease, start, size
        self.memory = lease.memory

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> "View":
        start, stop, step = part.indices(self._size)
        if step != 1:
            raise ValueError("a view is contiguous: it cannot have a step")
        return View(self._live(), self._start + start, max(stop - start, 0))

    @property
    def address(self) -> int:
        return self._live().address + self._start

    def data(self) -> memoryview:
        """The bytes of host or pinned memory, released at the unlock."""
        lease = self._live()
        if self.memory is Memory.DEVICE:
            raise TypeError("device memory cannot be read from the host")
        lease.lent.append(lease.array[self._start : self._start + self._size])
        return lease.lent[-1]

    def _live(self) -> _Lease:
        if self._lease.array is None:
            raise LockError("this view was used after its buffer was unlocked")
        return self._lease


class _DeviceAllocation:
    """Straight from the driver: a pool would round the size up and hide overruns."""

    def __init__(self, size: int) -> None:
        from cupy.cuda import runtime

        self.address, self.nbytes = runtime.malloc(size), size
        weakref.finalize(self, runtime.free, self.address)


class Buffer:
    """Memory that is reached only through `lock`, by many readers or one writer."""

    def __init__(self, owner: Any) -> None:
        """Share the contiguous memory of bytes, a NumPy or CuPy array, or any DLPack tensor, without a copy."""
        on_gpu = hasattr(owner, "__dlpack_device__") and owner.__dlpack_device__()[0] in DLPACK_ON_GPU
        self.memory = Memory.DEVICE if on_gpu or isinstance(owner, _DeviceAllocation) else Memory.HOST
        self._owner = owner
        self._locks: list[bool] = []  # for each, whether it writes
        self._guard = threading.Lock()

    @classmethod
    def allocate(cls, size: int, memory: Memory = Memory.HOST) -> Self:
        """Exactly `size` bytes, uninitialised."""
        if memory is Memory.HOST:
            return cls(np.empty(size, np.uint8))
        if memory is Memory.DEVICE:
            return cls(_DeviceAllocation(size))
        from cupy.cuda import PinnedMemory, PinnedMemoryPointer

        buffer = cls(np.frombuffer(PinnedMemoryPointer(PinnedMemory(max(size, 1)), 0), np.uint8, size))
        buffer.memory = Memory.PINNED
        return buffer

    @contextmanager
    def lock(self, *, write: bool = False) -> Iterator[View]:
        with self._guard:
            if self._owner is None:
                raise LockError("this buffer is closed")
            if any(self._locks) or (write and self._locks):
                raise LockError("this buffer is already locked, and a writer needs it alone")
            lease = self._lease_device() if self.memory is Memory.DEVICE else self._lease_host(write)
            self._locks.append(write)
        try:
            yield View(lease, 0, lease.array.nbytes)
        finally:
            lease.end()
            with self._guard:
                self._locks.remove(write)

    def close(self) -> None:
        """Free the memory, or let go of its owner."""
        with self._guard:
            if self._locks:
                raise LockError("a locked buffer cannot be closed")
            self._owner = None

    def _lease_host(self, write: bool) -> _Lease:
        foreign = hasattr(self._owner, "__dlpack__") and not isinstance(self._owner, np.ndarray)
        whole = np.from_dlpack(self._owner).data if foreign else memoryview(self._owner)
        if not whole.c_contiguous:
            raise ValueError("only contiguous memory can be shared")
        if write and whole.readonly:
            raise LockError("this memory is read-only")
        array = np.frombuffer(whole, np.uint8)
        return _Lease(array.data if write else array.data.toreadonly(), array.ctypes.data, self.memory)

    def _lease_device(self) -> _Lease:
        if isinstance(self._owner, _DeviceAllocation):
            return _Lease(self._owner, self._owner.address, self.memory)
        import cupy

        array = cupy.from_dlpack(self._owner)
        if not array.flags.c_contiguous:
            raise ValueError("only contiguous memory can be shared")
        cupy.cuda.get_current_stream().synchronize()  # the owner's pending work ends before ours starts
        return _Lease(array, array.data.ptr, self.memory)
