"""Picks Compute Sanitizer's records out of whatever else a log holds."""

import re
from bisect import bisect
from collections.abc import Callable
from itertools import accumulate

from msgspec import Struct

from gpugate.checks.logs import wordings
from gpugate.checks.logs.blocks import LINE_LIMIT, MARK, as_text

# The mark may stand anywhere: after a CI prefix, or in the middle of the program's own line.
_MARKED = re.compile(rb"=========(?![^ \t\r\n])([^\r\n=]*+(?:=(?!========)[^\r\n=]*+)*+)")
# A paste through a web page collapses the indentation.
_FIRST_WORDS = b"at |by thread|and |in |Address |Access to |Saved host|Host Frame|Device Frame|The application may"
_DETAIL = (b"   ", b"\t", *(b" " + words for words in _FIRST_WORDS.split(b"|")))
_EQUALS = ord("=")
_PASTE = 1 << 16


class Record(Struct, gc=False):
    offset: int
    head: str  # empty when only the details survive
    details: list[bytes]
    whole: bool = True  # false when the log ends inside the head

    def text(self) -> str:
        return "\n".join([self.head, *("    " + as_text(line) for line in self.details)])


class Records:
    """Hands each record on once the next has begun."""

    def __init__(self, take: Callable[[Record], None]) -> None:
        self._take = take
        self._open: Record | None = None
        self._start = b""  # the top of the log, in case no line has the mark

    def feed(self, offset: int, block: bytes) -> bool:
        """Returns whether the block may hold lines that are not the tool's."""
        record, marked = self._open, 0
        if record is None:
            self._start = (self._start + block)[:_PASTE]
        for match in _MARKED.finditer(block) if MARK in block else ():
            line, marked = match[1], marked + 1
            if not line or line.isspace():
                continue
            if line.startswith(_DETAIL):
                if record is None or (not record.details and wordings.FRAMING.match(record.head)):
                    record = self._begin(Record(offset + match.start(), _lost_head(block, match.start()), []))
                record.details.append(line)
                continue
            start, end = match.span()
            head = as_text(line)
            # Test runners draw headings with the same character.
            if head.endswith("==") or block.startswith(b"=", end):
                continue
            if start and block[start - 1] == _EQUALS and not wordings.is_known(head):
                continue
            record = self._begin(Record(offset + start, head, [], end < len(block)))
        if record:
            del record.details[bisect(list(accumulate(len(line) + 100 for line in record.details)), 2 * LINE_LIMIT) :]
        return marked != block.count(b"\n") or not block.endswith(b"\n")

    def close(self) -> None:
        if self._open:
            self._take(self._open)
            return
        for line in map(as_text, self._start.splitlines()):
            if head := wordings.unmarked(line):
                self._take(Record(0, head, []))

    def _begin(self, record: Record) -> Record:
        if self._open:
            self._take(self._open)
        self._open = record
        return record


def _lost_head(block: bytes, start: int) -> str:
    """A copy made by hand often begins just after the first mark."""
    before = (block[max(0, start - _PASTE) : start] + b".").splitlines()[:-1]
    return wordings.unmarked(as_text(before[-1])) if before and MARK not in before[-1] else ""
