"""Reads the frame format around the blocks, and cuts the blocks into batches. Nothing here needs a GPU."""

import struct
import sys
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from xxhash import xxh32_intdigest

from decoder.errors import FrameError, Reason

MAGIC = 0x184D2204
LEGACY_MAGIC = 0x184C2102
SKIPPABLE_MAGICS = range(0x184D2A50, 0x184D2A60)
STORED = 1 << 31  # in a block's size word
LEGACY_BLOCK_MAXIMUM = 8 << 20
LEGACY_SIZE_MAXIMUM = LEGACY_BLOCK_MAXIMUM + LEGACY_BLOCK_MAXIMUM // 255 + 16  # a larger word is the next magic
MAX_EXPANSION = 255  # no byte of a block yields more output

_read_word = struct.Struct("<I").unpack_from


class Field(NamedTuple):
    value: int
    offset: int


@dataclass(frozen=True, slots=True)
class Frame:
    block_maximum: int
    legacy: bool = False
    linked: bool = False
    block_checksums: bool = False
    content_checksum: bool = False
    content_size: Field | None = None


class Piece(NamedTuple):
    """The part of one frame that lies in one batch."""

    frame: Frame
    blocks: range
    opens: bool  # no earlier batch holds a block of this frame
    closes: bool
    checksum: Field | None


@dataclass
class Batch:
    room: int  # what is left of its allowance, which bounds both its input and its output
    starts: "array[int]" = field(default_factory=lambda: array("Q"))  # where each block's bytes start
    words: "array[int]" = field(default_factory=lambda: array("I"))  # each block's size word
    pieces: list[Piece] = field(default_factory=list)

    @property
    def span(self) -> slice:
        """The input from the first block's first byte to the last one's last."""
        return slice(self.starts[0], self.starts[-1] + (self.words[-1] & ~STORED))


class Scanner:
    def __init__(self, data: memoryview, limit: int) -> None:
        self._data, self._limit = data, limit
        self._at = 0

    def batches(self, allowance: int = sys.maxsize) -> Iterator[Batch]:
        """Read the input to its end. A batch is kept within `allowance` bytes unless it is a single block."""
        batch = Batch(allowance)
        while self._at == 0 or self._at < len(self._data):
            start = self._at
            frame = self._header()
            batch.room -= self._at - start + MAX_EXPANSION
            opens = True
            while frame:
                first = len(batch.starts)
                closes = self._blocks(frame, batch)
                blocks = range(first, len(batch.starts))
                checksum = self._field(4, "content checksum") if closes and frame.content_checksum else None
                batch.pieces.append(Piece(frame, blocks, opens, closes, checksum))
                if closes:
                    break
                opens = opens and not blocks
                yield batch
                batch = Batch(allowance)
            if batch.room <= 0:
                yield batch
                batch = Batch(allowance)
        if batch.pieces:
            yield batch

    def _field(self, size: int, name: str) -> Field:
        start = self._skip(size, name)
        return Field(int.from_bytes(self._data[start : self._at], "little"), start)

    def _skip(self, size: int, name: str) -> int:
        start = self._at
        if size > len(self._data) - start:
            raise FrameError(Reason.TRUNCATED, start, f"in the {name}")
        self._at += size
        return start

    def _header(self) -> Frame | None:
        """Read up to the first block of a frame, or over a skippable one."""
        start = self._at
        found = bytes(self._data[start : start + 4])
        if not any(magic.to_bytes(4, "little").startswith(found) for magic in (MAGIC, LEGACY_MAGIC, *SKIPPABLE_MAGICS)):
            raise FrameError(Reason.TRAILING_BYTES if start else Reason.BAD_MAGIC, start)
        magic = self._field(4, "magic number").value
        if magic == MAGIC:
            return self._descriptor()
        if magic == LEGACY_MAGIC:
            return Frame(LEGACY_BLOCK_MAXIMUM, legacy=True)
        self._skip(self._field(4, "skippable frame's size").value, "skippable frame")
        return None

    def _descriptor(self) -> Frame:
        flags, start = self._field(1, "frame header")
        if flags >> 6 != 1:
            raise FrameError(Reason.VERSION, start, str(flags >> 6))
        if flags & 0x02:
            raise FrameError(Reason.RESERVED_BIT, start)
        sizing = self._field(1, "frame header")
        if sizing.value & 0x8F:
            raise FrameError(Reason.RESERVED_BIT, sizing.offset)
        if sizing.value >> 4 < 4:
            raise FrameError(Reason.BLOCK_MAXIMUM, sizing.offset, str(sizing.value >> 4))
        content_size = self._field(8, "content size") if flags & 0x08 else None
        dictionary = self._field(4, "dictionary id") if flags & 0x01 else None
        checksum = self._field(1, "header checksum")
        if xxh32_intdigest(self._data[start : checksum.offset]) >> 8 & 0xFF != checksum.value:
            raise FrameError(Reason.HEADER_CHECKSUM, checksum.offset)
        if dictionary:
            raise FrameError(Reason.DICTIONARY, dictionary.offset, f"id {dictionary.value}")
        if content_size and content_size.value > self._limit:
            detail = f"{self._limit} bytes; the content size is {content_size.value}"
            raise FrameError(Reason.OUTPUT_LIMIT, content_size.offset, detail)
        return Frame(
            block_maximum=1 << 8 + 2 * (sizing.value >> 4),
            linked=not flags & 0x20,
            block_checksums=bool(flags & 0x10),
            content_checksum=bool(flags & 0x04),
            content_size=content_size,
        )

    def _blocks(self, frame: Frame, batch: Batch) -> bool:
        """Add blocks until the frame ends (True) or the batch is full. This loop is the scanner's whole cost."""
        data, at, end, room = self._data, self._at, len(self._data), batch.room
        maximum, legacy, trailer = frame.block_maximum, frame.legacy, 4 * frame.block_checksums
        closes = True
        while not (legacy and at == end):
            if at + 4 > end:
                raise FrameError(Reason.TRUNCATED, at, "in a block's size or the end mark")
            (word,) = _read_word(data, at)
            size = word & ~STORED
            if legacy:
                if word > LEGACY_SIZE_MAXIMUM:
                    break
                if word == 0:
                    raise FrameError(Reason.BLOCK_SIZE, at, "0")
            elif word == 0:
                at += 4
                break
            elif size > maximum:
                raise FrameError(Reason.BLOCK_SIZE, at, f"{size}, over {maximum}")
            cost = size * MAX_EXPANSION or 8  # an empty block is only its size word and checksum
            if cost > maximum:
                cost = maximum
            if cost > room and batch.starts:
                closes = False
                break
            start = at + 4
            at = start + size + trailer
            if trailer or at > end:
                self._check_block(start, size, trailer)
            room -= cost
            if size:
                batch.starts.append(start)
                batch.words.append(word)
        self._at, batch.room = at, room
        return closes

    def _check_block(self, start: int, size: int, trailer: int) -> None:
        self._at = start
        self._skip(size, "block")
        checksum = self._field(trailer, "block checksum")
        if xxh32_intdigest(self._data[start : checksum.offset]) != checksum.value:
            raise FrameError(Reason.BLOCK_CHECKSUM, checksum.offset)
