"""A step's output on disk, bounded in size."""

from pathlib import Path
from typing import Self

HEAD, TAIL = 32 << 20, 8 << 20


class Log:
    """Writes the first HEAD bytes as they come, and the last TAIL bytes on closing, with a mark at the cut."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("wb")
        self._size = 0
        self._tail = bytearray()

    def write(self, data: bytes) -> None:
        room = max(0, HEAD - self._size)
        self._size += len(data)
        self._file.write(data[:room])
        self._file.flush()
        self._tail += data[room:]
        del self._tail[:-TAIL]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._file:
            if (cut := self._size - HEAD - TAIL) > 0:
                self._file.write(f"\n[gpugate: {cut} bytes of output cut here]\n".encode())
            self._file.write(self._tail)
