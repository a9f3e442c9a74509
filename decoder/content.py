"""Holds each frame's output to its declared size and checksum."""

import ctypes

import numpy as np

from decoder.errors import FrameError, Reason
from decoder.slot import Decoded


class Checksum:
    """The XXH32 of kernel/checksum.h."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self._state = (ctypes.c_uint64 * 5)()

    def add(self, data: memoryview) -> None:
        self._library.checksum_add(self._state, np.asarray(data).ctypes, ctypes.c_size_t(len(data)))

    def finish(self) -> int:
        return int(self._library.checksum_finish(self._state)) & 0xFFFFFFFF


class ContentCheck:
    """Takes the batches of one input, in order."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._size = 0
        self._checksum = Checksum(library)

    def add(self, decoded: Decoded) -> None:
        for frame, blocks, _, closes, checksum in decoded.batch.pieces:
            start, stop = int(decoded.bounds[blocks.start]), int(decoded.bounds[blocks.stop])
            self._size += stop - start
            declared = frame.content_size
            if declared and (self._size != declared.value if closes else self._size > declared.value):
                raise FrameError(Reason.CONTENT_SIZE, declared.offset, f"{declared.value} bytes are declared")
            if frame.content_checksum:
                self._checksum.add(decoded.output[start:stop])
            if checksum and checksum.value != self._checksum.finish():
                raise FrameError(Reason.CONTENT_CHECKSUM, checksum.offset)
            if closes:
                self._size = 0
