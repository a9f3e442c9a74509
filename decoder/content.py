"""Holds each frame's output to its declared size and checksum."""

from xxhash import xxh32

from decoder.errors import FrameError, Reason
from decoder.slot import Decoded


class ContentCheck:
    """Takes the batches of one input, in order."""

    def __init__(self) -> None:
        self._size = 0
        self._hash = xxh32()

    def add(self, decoded: Decoded) -> None:
        for frame, blocks, _, closes, checksum in decoded.batch.pieces:
            start, stop = int(decoded.bounds[blocks.start]), int(decoded.bounds[blocks.stop])
            self._size += stop - start
            declared = frame.content_size
            if declared and (self._size != declared.value if closes else self._size > declared.value):
                raise FrameError(Reason.CONTENT_SIZE, declared.offset, f"{declared.value} bytes are declared")
            if frame.content_checksum:
                self._hash.update(decoded.output[start:stop])
            if checksum and checksum.value != self._hash.intdigest():
                raise FrameError(Reason.CONTENT_CHECKSUM, checksum.offset)
            if closes:
                self._size = 0
                self._hash.reset()
