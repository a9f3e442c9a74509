"""Picks Compute Sanitizer's records out of whatever else a log holds."""

import re
from collections.abc import Callable

from msgspec import Struct

from gpugate.checks.logs import wordings
from gpugate.checks.logs.blocks import LINE_LIMIT, MARK, as_text

# The mark may stand anywhere: after a CI prefix, or in the middle of the program's own line.
# No group here is possessive, since Python before 3.11.5 matches those wrongly.
_MARKED = re.compile(rb"=========(?![^ \t\n])([^\n=]*+(?:=(?!========)[^\n=]*+)*)")
# Taking the plain details that follow a line in the same match is what makes a flood fast.
_WITH_DETAILS = re.compile(_MARKED.pattern + rb"((?:\n[^\n=]*+=========(?:   .*+| *+(?=\n)))*)")
_UNMARKED = re.compile(rb"\n[^\n=]*+(?:\n|=(?!========))")
# A paste through a web page collapses the indentation.
_FIRST_WORDS = (
    b"at |by thread|and |in |Address |Access to |Saved host|Host Frame|Device Frame|The application may"
    b"|Read Thread|Write Thread|Current Value|Uninitialized access at"
)
_DETAIL = (b"   ", b"\t", *(b" " + words for words in _FIRST_WORDS.split(b"|")))
_NEXT_LINE = re.compile(rb"========= ++[^\s=]")
_EQUALS = ord("=")
_PASTE, _LONGEST_HEAD = 1 << 16, 1 << 10


class Record(Struct, gc=False):
    offset: int
    head: str  # empty when only the details survive
    body: bytes  # the lines of detail, with their marks and prefixes
    whole: bool = True  # false when the log ends inside the head

    def details(self) -> list[str]:
        return list(filter(None, map(as_text, _MARKED.findall(self.body))))

    def text(self) -> str:
        return "\n    ".join([self.head, *self.details()])


class Records:
    """Hands each record on once the next has begun."""

    def __init__(self, take: Callable[[Record], None]) -> None:
        self._take = take
        self._open: Record | None = None
        self._start = b""  # the top of the log, in case no line has the mark

    def feed(self, offset: int, block: bytes) -> bool:
        """Returns whether the block may hold lines that are not the tool's."""
        if self._open is None:
            self._start = (self._start + block)[:_PASTE]
        if MARK not in block:
            return True
        for match in _WITH_DETAILS.finditer(block):
            line, body = match.groups()
            start, end = match.start(), match.end(1)
            if line.startswith(_DETAIL):
                self._extend(match[0], block, start, offset)
            elif (head := as_text(line)) and _is_head(head, block, start, end):
                self._begin(Record(offset + start, head, body, end < len(block)))
            elif body:
                self._extend(body, block, start, offset)
        return not block.endswith(b"\n") or bool(_UNMARKED.search(b"\n" + block))

    def close(self) -> None:
        if self._open:
            self._take(self._open)
            return
        for line in map(as_text, self._start.splitlines()):
            if head := wordings.unmarked(line):
                self._take(Record(0, head, b""))

    def _begin(self, record: Record) -> None:
        if self._open:
            self._take(self._open)
        self._open = record

    def _extend(self, lines: bytes, block: bytes, start: int, offset: int) -> None:
        orphaned = self._open is None or wordings.FRAMING.match(self._open.head)
        head = _lost_head(block, start) if orphaned else ""
        if head or self._open is None:
            self._begin(Record(offset + start, head, lines))
        elif len(self._open.body) < LINE_LIMIT:
            self._open.body += b"\n" + lines


def _is_head(text: str, block: bytes, start: int, end: int) -> bool:
    """Programs draw headings, tables and progress bars with the mark's character."""
    if text.endswith("==") or text.startswith(("=", "]", "|")):
        return False
    if block.startswith(b"=", end):  # a heading's second half, unless a line end was lost between two of the tool's
        return bool(_NEXT_LINE.match(block, end)) and wordings.is_known(text)
    return not start or block[start - 1] != _EQUALS or wordings.is_known(text)


def _lost_head(block: bytes, start: int) -> str:
    """A copy made by hand often begins just after the first mark."""
    before = block[max(0, start - _LONGEST_HEAD) : start].rpartition(b"\n")[0].rstrip().rpartition(b"\n")[2]
    return "" if MARK in before else wordings.unmarked(as_text(before))
