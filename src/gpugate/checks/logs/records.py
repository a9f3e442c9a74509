"""Picks Compute Sanitizer's records out of whatever else a log holds."""

import re
from collections.abc import Callable

from msgspec import Struct

from gpugate.checks.logs import wordings
from gpugate.checks.logs.blocks import LINE_LIMIT, MARK, as_text

# The mark may stand anywhere: after a CI prefix, or in the middle of the program's own line.
# No group here is possessive, since Python before 3.11.5 matches those wrongly.
_MARKED = re.compile(rb"=========(?![^ \t\n])([^\n=]*+(?:=(?!========)[^\n=]*+)*)")
# One match takes a line together with its indented details, which is what keeps a flood fast.
_WITH_DETAILS = re.compile(_MARKED.pattern + rb"((?:\n[^\n=]*+=========(?:   .*+| *+(?=\n)))*)")
_UNMARKED = re.compile(rb"\n[^\n=]*+(?:\n|=(?!========))")
# Pasting through a web page collapses indentation, so lines of detail are also known by their first words.
_FIRST_WORDS = (
    b"at |by thread|and |in |Address |Access to |Saved host|Host Frame|Device Frame|The application may"
    b"|Read Thread|Write Thread|Current Value|Uninitialized access at"
)
_DETAIL = (b"   ", b"\t", *(b" " + words for words in _FIRST_WORDS.split(b"|")))
_NEXT_LINE = re.compile(rb"========= ++[^\s=]")
_FRAMING = (b"COMPUTE-SANITIZER", b"CUDA-MEMCHECK", b" SUMMARY: ")
_SUMMARIES = ("ERROR SUMMARY", "RACECHECK SUMMARY")
_EQUALS = ord("=")
_PASTE, _LONGEST_HEAD = 1 << 16, 1 << 10


class Record(Struct, gc=False):
    offset: int
    head: str  # empty when only the details survive
    body: bytes  # the lines of detail, with their marks and prefixes
    whole: bool = True  # false when the log ends inside the head
    last: bool = False  # nothing follows it, so it may be cut short

    def details(self) -> list[str]:
        return list(filter(None, map(as_text, _MARKED.findall(self.body))))

    def text(self) -> str:
        return "\n    ".join([self.head, *self.details()])


class Records:
    """Passes each record to `take` once the next one has begun."""

    def __init__(self, take: Callable[[Record], None]) -> None:
        self._take = take
        self._open: Record | None = None
        self._between_runs = True
        self._outside = b""  # the text since the last run ended, which may be a pasted report without its marks

    def feed(self, offset: int, block: bytes) -> bool:
        """Returns whether the block may hold text that is not the tool's."""
        position = 0
        for match in _WITH_DETAILS.finditer(block) if MARK in block else ():
            line, body = match.groups()
            start, end = match.start(), match.end(1)
            if self._between_runs:
                self._keep_outside(block[position:start])
            position = match.end()
            if line.startswith(_DETAIL):
                self._extend(match[0], block, start, offset)
            elif (head := as_text(line)) and _is_head(head, block, start, end):
                self._begin(Record(offset + start, head, body, end < len(block)))
            elif body:
                self._extend(body, block, start, offset)
        if self._between_runs:
            self._keep_outside(block[position:])
        # Where two logs were joined with no line end, the last words of one look like a prefix of the other.
        joined = any(map(block.__contains__, _FRAMING))
        return joined or not block.endswith(b"\n") or bool(_UNMARKED.search(b"\n" + block))

    def close(self) -> None:
        if self._open:
            self._open.last = True
        self._hand_on()

    def _keep_outside(self, text: bytes) -> None:
        self._outside += text[: _PASTE - len(self._outside)]

    def _begin(self, record: Record) -> None:
        self._hand_on(record.head)
        self._open, self._between_runs = record, record.head.startswith(_SUMMARIES)

    def _hand_on(self, next_head: str = "") -> None:
        if self._open:
            self._take(self._open)
        if self._outside:
            for line in map(as_text, self._outside.splitlines()):
                if (head := wordings.unmarked(line)) and head != next_head:
                    self._take(Record(self._open.offset if self._open else 0, head, b""))
            self._outside = b""

    def _extend(self, lines: bytes, block: bytes, start: int, offset: int) -> None:
        orphaned = self._open is None or wordings.FRAMING.match(self._open.head)
        head = _lost_head(block, start) if orphaned else ""
        if head or self._open is None:
            self._begin(Record(offset + start, head, lines))
        elif len(self._open.body) < LINE_LIMIT:
            self._open.body += b"\n" + lines


def _is_head(text: str, block: bytes, start: int, end: int) -> bool:
    """Tells the tool's lines from the headings, tables and progress bars that programs draw with equals signs."""
    if block.startswith(b"=", end):  # either the end of a heading, or the tool's next line after a lost line end
        return bool(_NEXT_LINE.match(block, end)) and wordings.is_known(text)
    if text.endswith("==") or text.startswith(("=", "]", "|")):
        return False
    return not start or block[start - 1] != _EQUALS or wordings.is_known(text)


def _lost_head(block: bytes, start: int) -> str:
    """The unmarked line before `start`, if it is a head. A report copied by hand often lacks its first mark."""
    before = block[max(0, start - _LONGEST_HEAD) : start].rpartition(b"\n")[0].rstrip().rpartition(b"\n")[2]
    return "" if MARK in before else wordings.unmarked(as_text(before))
