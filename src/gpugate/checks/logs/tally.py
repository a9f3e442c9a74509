"""Adds up what the readers of one log find, in bounded memory."""

from collections.abc import Callable, Hashable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpugate.checks.logs import frames, wordings
from gpugate.model.enums import Cause, Kind
from gpugate.model.evidence import Finding, Obstacle, Reading

FINDING_LIMIT = 5000  # distinct faults
SEPARATE_LIMIT = 1000  # findings kept apart by test and call stack; after that, a fault's occurrences share one
_MESSAGE, _REPORT, _FRAME = 500, 4000, 300
_INNER_FRAMES, _FRAMES_FROM_CALLER = 48, 8


class TooManyFindingsError(Exception):
    """Ends the reading. The tally keeps the findings so far, and records the limit as its gap."""


def clip(text: str, limit: int = _MESSAGE) -> str:
    """Cuts from the middle, since a line of a report ends with its file and module."""
    return text if len(text) <= limit else f"{text[: limit * 2 // 3]} [...] {text[-(limit // 3 - 7) :]}"


def with_stack(finding: Finding, stack: Sequence[frames.Frame], root: str | None) -> Finding:
    """Adds the host frames and the caller. Python's frames follow every native one, so the caller can lie deep."""
    kept, caller = list(stack[:_INNER_FRAMES]), ""
    if found := frames.users_frame(frames.without_launch_stubs(stack), root, guess=False):
        frame, file = found
        caller, depth = f"{clip(frame.function, _FRAME) or '?'} in {file}:{frame.line}", stack.index(frame)
        kept += stack[max(depth, _INNER_FRAMES) : depth + _FRAMES_FROM_CALLER]
    return replace(finding, caller=caller, frames=tuple(clip(frame.text, _FRAME) for frame in kept))


class Entry(Struct):
    """A finding that is still being counted."""

    finding: Finding
    tests: list[str | None]
    count: int = 0

    @property
    def test(self) -> str | None:
        """The latest test that met it."""
        return self.tests[-1]

    def absorb(self, finding: Finding, test: str | None) -> None:
        """Keeps only the frames that all occurrences share, so that suppressing one call stack hides no other."""
        if finding.frames != self.finding.frames:
            self.finding = replace(self.finding, frames=tuple(filter(finding.frames.__contains__, self.finding.frames)))
        if test != self.test:
            self.tests.append(test)

    def finished(self) -> Finding:
        first, *others = dict.fromkeys(self.tests)
        return replace(self.finding, count=self.count, test=first, other_tests=tuple(filter(None, others)))


class Tally:
    def __init__(self, test_at: Callable[[int], str | None] | None) -> None:
        self.test_at = test_at or (lambda _: None)
        self.completed = self.unprinted = self.counted_notices = 0
        self._entries: dict[Hashable, Entry] = {}
        self._faults: set[Hashable] = set()
        self._refusal: Obstacle | None = None
        self._gap: Obstacle | None = None
        self._out_of_memory = False

    @property
    def empty(self) -> bool:
        return not self._entries

    def add(
        self, finding: Finding, offset: int, report: Callable[[], str], count: int = 1, aspect: Hashable = None
    ) -> Entry:
        """Counts an occurrence. `report` is called only if it starts a new entry, as another `aspect` does."""
        test = self.test_at(offset)
        # A library's kernel has no line, and will take its caller's. Each caller may therefore be a different fault.
        key: Hashable = finding.fault, "" if finding.line else finding.caller, test, aspect
        entry = self._entries.get(key)
        if entry is None:
            fault = frames.allocator(finding.frames) if finding.kind is Kind.LEAK and finding.frames else finding.fault
            if len(self._entries) >= SEPARATE_LIMIT:
                # Files stay apart, since a suppression can name one.
                key = fault, finding.file or finding.caller.partition(" in ")[2].rpartition(":")[0], test is None
            if entry := self._entries.get(key):
                entry.absorb(finding, test)
            else:
                self._admit(fault)
                text = report()
                finding = replace(finding, report=clip(text, _REPORT), placement=wordings.placement(text))
                entry = self._entries[key] = Entry(finding, [test])
        entry.count += count
        return entry

    def _admit(self, fault: Hashable) -> None:
        self._faults.add(fault)
        if len(self._faults) > FINDING_LIMIT or len(self._entries) == 2 * FINDING_LIMIT:
            self._gap = Obstacle(Cause.TOOL_LIMIT, f"Reading stopped after {len(self._entries):,} distinct findings.")
            raise TooManyFindingsError

    def refuse(self, cause: Cause, line: str) -> None:
        # A process that never used CUDA may be harmless, so it must not mask a real refusal.
        if self._refusal is None or (self._refusal.cause is Cause.NO_CUDA_CALL and cause is not Cause.NO_CUDA_CALL):
            self._refusal = Obstacle(cause, clip(line))

    def fall_short(self, cause: Cause, line: str, *, out_of_memory: bool = False) -> None:
        """Records the first gap, unless a later one is the tool running out of memory, which explains more."""
        if self._gap is None or (out_of_memory and not self._out_of_memory):
            self._gap = Obstacle(cause, clip(line))
        self._out_of_memory |= out_of_memory

    def reading(self) -> Reading:
        return Reading(
            findings=tuple(entry.finished() for entry in self._entries.values()),
            refusal=self._refusal,
            gap=self._gap,
            out_of_memory=self._out_of_memory,
            completed=self.completed,
            unprinted=self.unprinted,
            counted_notices=self.counted_notices,
        )
