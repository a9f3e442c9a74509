"""Follows Compute Sanitizer's runs from banner to summary, and tells faults from their consequences."""

import re
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from gpugate.checks.logs import faults, wordings
from gpugate.checks.logs.records import Record
from gpugate.checks.logs.tally import Entry, Tally, clip
from gpugate.model.enums import Cause, Kind
from gpugate.model.evidence import Finding
from gpugate.model.names import digest

_HARMLESS_TO_THE_CONTEXT = {Kind.API_ERROR, Kind.LEAK, Kind.UNUSED_MEMORY, Kind.RACE, Kind.UNINITIALIZED_READ}
_NO_REASON_TO_EXIT = {Kind.API_ERROR, Kind.LEAK, Kind.UNUSED_MEMORY}
_BAD_ACCESSES = {Kind.INVALID_READ, Kind.INVALID_WRITE, Kind.INVALID_ATOMIC, Kind.INVALID_ACCESS, Kind.MISALIGNED}
_ECHOES = ("cudaGetLastError", "cudaPeekAtLastError")
_STACK = re.compile(rb"(Host|Device) Frame:|by thread \(")
_REMEMBERED = 1000


class _Ledger(Struct):
    """Errors counted against errors read, for one run or for several that overlap, as MPI ranks do."""

    unfinished: int = 0  # banners still waiting for their summary
    counted: int = 0  # by the summaries
    read: int = 0
    summary: Record | None = None  # the last that counted errors
    headless: Record | None = None  # a stack whose first line is missing
    found: bool = False
    obstructed: bool = False  # a refusal or a gap, which the summary counts as errors


class _Process(Struct):
    """What earlier records imply for later ones."""

    refusal: Cause | None = None
    tool_failed: bool = False  # an internal error of the tool's, which may then crash the program
    fault: Entry | None = None  # the last that may have killed the context
    derailed: Entry | None = None  # the last fault whose kernel went on to raise a hardware exception
    dead: bool = False  # the context fails every call
    failed: bool = False  # for a reason that explains a bad exit status
    last_error: tuple[str, Entry] | None = None
    preface: list[tuple[Finding, Record]] = []  # the driver's comments on the API error that follows them
    endings: dict[Kind, tuple[Finding, Record]] = {}  # held back, since a refusal may yet explain them


class Runs:
    def __init__(self, tally: Tally, root: str | None, on_notice: Callable[[str], None]) -> None:
        self.seen = False
        self._tally, self._root, self._on_notice = tally, root, on_notice
        self._ledger, self._process = _Ledger(), _Process()
        self._described: dict[int, Finding] = {}
        self._repeats: dict[int, tuple[Entry, bool]] = {}  # the fast path for a flood: this process's faults so far
        self._previous = Record(0, "", b"")

    def take(self, record: Record) -> None:
        # A flood that is stopped ends inside a report, whose shorter stack would look like another fault's.
        if record.last and self._ledger.unfinished > 0 and faults.is_start_of(record, self._previous):
            record = replace(self._previous, offset=record.offset)
        self._previous = record
        signature = faults.signature(record)
        if signature in self._repeats:
            entry, fatal = self._repeats[signature]
            if entry.test == self._tally.test_at(record.offset):
                self._ledger.read += 1
                entry.count += 1
                if fatal:
                    self._process.fault = entry
                return
        finding = self._described.get(signature)
        if finding is None:
            if self._take_remark(record):
                if (not record.head or wordings.FRAMING.match(record.head)) and _STACK.search(record.body):
                    self._ledger.headless = record
                return
            finding = faults.describe(record, self._root)
            if finding.kind is Kind.OTHER and self._ledger.unfinished <= 0 and _is_a_programs_heading(record):
                return
            if len(self._described) == _REMEMBERED:
                self._described.clear()
                self._repeats.clear()
            if finding.kind is not Kind.OTHER:
                self._described[signature] = finding
        self.seen = True
        self._take_finding(finding, record, signature)

    def close(self) -> None:
        self._end_process()
        self._settle()

    def _take_remark(self, record: Record) -> bool:
        """Handles a record about the run itself. Returns false for any other, which is then a finding."""
        head, ledger = record.head, self._ledger
        if wordings.BANNER.match(head):
            self._end_process()
            if ledger.unfinished <= 0:
                self._settle()
            self._ledger.unfinished += 1
        elif summary := wordings.SUMMARY.match(head):
            self._take_summary(record, wordings.numbers(summary))
        elif summary := wordings.LEAK_SUMMARY.match(head):
            # If there were other findings, these leaks were cut by the print limit and may be known noise.
            if any(wordings.numbers(summary)) and not ledger.found:
                self._add_bare(Kind.LEAK, head, record)
        elif wordings.NOT_PRINTED.match(head):
            if self._tally.empty:  # otherwise `_settle` has already counted them as unprinted
                self._tally.fall_short(Cause.TOOL_LIMIT, head)
        elif cause := wordings.refusal(head):
            self._tally.refuse(cause, head)
            self._process.refusal = self._process.refusal or cause
            ledger.unfinished -= cause in wordings.RUN_ENDERS
            ledger.obstructed = True
        elif cause := wordings.gap(head):
            self._tally.fall_short(cause, head, out_of_memory=bool(wordings.OUT_OF_MEMORY.search(record.text())))
            ledger.obstructed |= ledger.unfinished > 0
            self._process.tool_failed |= bool(wordings.INTERNAL_ERROR.match(head))
        elif wordings.LAUNCH.match(head):
            ledger.read += 1
        elif wordings.COUNTED_NOTICE.match(head):
            ledger.read += 1
            self._tally.counted_notices += 1
            self._on_notice(clip(head))
        elif wordings.NOTICE.match(head):
            self._on_notice(clip(head))
        elif not head:
            return True
        elif _is_damaged(record):
            self._tally.fall_short(Cause.TRUNCATED, head)
        elif not wordings.ROUTINE.match(head):
            return False
        self.seen = True
        return True

    def _take_summary(self, record: Record, counts: list[int]) -> None:
        ledger = self._ledger
        if errors := max(counts[0], sum(counts[1:])):
            ledger.counted, ledger.summary = ledger.counted + errors, record
        self._tally.completed += self._process.refusal is None
        ledger.unfinished -= 1
        if ledger.unfinished <= 0:
            self.close()

    def _take_finding(self, finding: Finding, record: Record, signature: int) -> None:
        process, kind = self._process, finding.kind
        if kind is Kind.CRASH or kind is Kind.EXIT_STATUS:
            if not process.tool_failed:
                process.endings[kind] = finding, record
            return
        self._ledger.read += 1
        if cause := self._cause_of_exception(finding, record):
            cause.count += 1
            process.derailed = cause
        elif kind is not Kind.API_ERROR:
            self._flush_preface()
            entry = self._add(finding, record)
            if fatal := kind not in _HARMLESS_TO_THE_CONTEXT:
                process.fault = entry
            if signature in self._described:
                self._repeats[signature] = entry, fatal
        elif process.refusal and process.refusal not in wordings.RUN_ENDERS:
            pass
        elif wordings.is_sticky(record.head):
            self._take_sticky_error(finding, record)
        elif call := wordings.API_CALL.match(record.head):
            self._take_api_error(finding, record, call["error"], call["call"])
        else:
            if process.preface and (process.preface[0][0].frames != finding.frames or len(process.preface) > 8):
                self._flush_preface()
            process.preface.append((finding, record))

    def _cause_of_exception(self, finding: Finding, record: Record) -> Entry | None:
        """memcheck stops the warp that made a bad access. The kernel's other warps may then raise an exception."""
        fault = self._process.fault
        if not (fault and finding.kind is Kind.HARDWARE_EXCEPTION and fault.finding.kind in _BAD_ACCESSES):
            return None
        same_kernel = finding.kernel and finding.kernel == fault.finding.kernel
        return fault if same_kernel and fault.test == self._tally.test_at(record.offset) else None

    def _take_sticky_error(self, finding: Finding, record: Record) -> None:
        process = self._process
        # The tool can keep the context alive after a fault. An error in a later test is then a fault of its own,
        # unless it is 719, which the tool itself gives when it kills the context.
        if process.fault and (
            process.dead or "(error 719)" in record.head or process.fault.test == self._tally.test_at(record.offset)
        ):
            process.fault.count += 1 + len(process.preface)
            process.preface.clear()
        elif record.head.startswith("Program hit"):
            process.fault = self._add_with_preface(finding, record)
        else:
            self._flush_preface()
            process.preface.append((finding, record))
            return
        process.dead = process.failed = True

    def _take_api_error(self, finding: Finding, record: Record, error: str, call: str) -> None:
        process = self._process
        if call in _ECHOES and process.last_error and process.last_error[0] == error:
            process.last_error[1].count += 1
        else:
            process.last_error = error, self._add_with_preface(finding, record)

    def _add_with_preface(self, finding: Finding, record: Record) -> Entry:
        preface = self._process.preface
        if preface and finding.frames and finding.frames[0] not in preface[0][0].frames:
            self._flush_preface()
        entry = self._add(finding, record, *(earlier for _, earlier in preface))
        preface.clear()
        return entry

    def _flush_preface(self) -> None:
        while self._process.preface:
            self._add(*self._process.preface.pop(0))

    def _add(self, finding: Finding, *records: Record) -> Entry:
        self._ledger.found = True
        self._process.failed |= finding.kind not in _NO_REASON_TO_EXIT
        aspect = faults.aspect(records[0]) if finding.kernel else None
        return self._tally.add(
            finding, records[0].offset, lambda: "\n".join(map(Record.text, records)), len(records), aspect
        )

    def _add_bare(self, kind: Kind, message: str, record: Record, count: int = 1) -> None:
        finding = Finding(kind=kind, message=clip(message), fault=digest(kind))
        self._tally.add(finding, record.offset, record.text, count)
        self._ledger.found = True

    def _end_process(self) -> None:
        self._flush_preface()
        self._repeats.clear()
        process, self._process = self._process, _Process()
        if process.derailed and process.dead and Kind.CRASH in process.endings:
            process.derailed.count += 1  # the exception killed the context, and the program aborted on that
        elif not process.refusal:
            ending = process.endings.get(Kind.CRASH) or (not process.failed and process.endings.get(Kind.EXIT_STATUS))
            if ending:
                self._tally.add(ending[0], ending[1].offset, ending[1].text)

    def _settle(self) -> None:
        """Closes the ledger. If the summary counts errors that the log does not show, the run is not clean."""
        ledger, unread = self._ledger, self._ledger.counted - self._ledger.read
        if ledger.unfinished > 0:
            self._tally.fall_short(Cause.TRUNCATED, "A run has its banner and no summary.")
        if ledger.summary and unread > 0 and ledger.found:
            self._tally.unprinted += unread
        elif not ledger.found and not ledger.obstructed:
            if ledger.summary and unread > 0:
                self._add_bare(Kind.OTHER, ledger.summary.head, ledger.summary, unread)
            elif ledger.headless:
                self._add_bare(Kind.OTHER, "A report whose first line is missing", ledger.headless)
        self._ledger = _Ledger()


def _is_a_programs_heading(record: Record) -> bool:
    return not (record.details() or wordings.COMPLAINT.match(record.head))


def _is_damaged(record: Record) -> bool:
    head = record.head
    if "SUMMAR" in head or head == wordings.NO_RESULTS or wordings.FRAMING.match(head):
        return True
    cut = any(whole.startswith(head) for whole in ("ERROR SUMMARY", "RACECHECK SUMMARY", "COMPUTE-SANITIZER"))
    return cut or not (record.whole or wordings.is_known(head))
