"""Turns one of Compute Sanitizer's records into a finding."""

import re
from collections.abc import Hashable

from gpugate.checks.logs import frames, wordings
from gpugate.checks.logs.frames import Frame
from gpugate.checks.logs.records import Record
from gpugate.checks.logs.tally import clip, with_stack
from gpugate.model.enums import Kind
from gpugate.model.evidence import Finding
from gpugate.model.known import NEAR
from gpugate.model.names import digest

_PLACE_IN_HEAD = re.compile(r"(?:access|\)|address: 0x\w+) at (?!__\w+__ 0x)(.*)")
_PLACE = re.compile(r"(?:at |Device Frame: ?|(?:Read|Write) Thread \([^)]*\)(?: \([^)]*\))? at )(.*)")
_OF_THE_OCCURRENCE = re.compile(r"0x\w+|\d[\d,.]*")
_STABLE = re.compile(rb"=========[ \t]++(?!by thread|Address |Access to |and is |Current V|Uninitialized a|Saved )(.*)")
_NEARBY = re.compile(rb"and is (\d{1,3}) bytes? (after|before) the nearest")
_PER_THREAD = ("by thread", "Address ", "Access to ", "and is ", "Uninitialized access")
_LINE = re.compile(rb"\.\w{1,8}:\d+")
_ADDRESSES = re.compile(r" 0x\w+(?: in block \(.*)?")
_GROUP_BARRIERS = "cooperative_groups/details/sync.h"


def signature(record: Record) -> int:
    """Equal for records that differ only in thread and address, so that a flood is described once."""
    head = record.head
    if " 0x" in head:
        head = "Leaked" if head.startswith("Leaked ") and " bytes at " in head else _ADDRESSES.sub("", head)
    return hash((head, b" is misaligned" in record.body, _side(record), *_STABLE.findall(record.body)))


def is_start_of(record: Record, whole: Record) -> bool:
    """Whether it says the same as `whole` as far as it goes, but for threads and addresses."""
    ours, theirs = record.details(), whole.details()
    agree = (other.startswith((line, *_PER_THREAD)) for line, other in zip(ours, theirs, strict=False))
    return record.head == whole.head and len(ours) < len(theirs) and all(agree)


def aspect(record: Record) -> Hashable:
    """What can differ between reports of one line and be a fault of its own: the side of the allocation, the other
    access of a race, or the line that called a device function."""
    return _side(record), frozenset(_LINE.findall(record.body.partition(b"Host Frame")[0]))


def _side(record: Record) -> bytes | None:
    found = _NEARBY.search(record.body)
    return found[2] if found and int(found[1]) <= NEAR else None


def describe(record: Record, root: str | None) -> Finding:
    details = record.details()
    kind = wordings.kind(record.head, "\n".join(details))
    device, host = _device_frames(record.head, details), _host_frames(details)
    # If all device lines are a library's, the host line that launched the kernel is used. If there are none, it is not.
    launch = host if not device or any(each.file for each in device) else []
    frame, file = frames.users_frame(device, root) or frames.users_frame(launch, root) or (None, None)
    line = frame.line if frame else None
    # A race names two accesses; any other stack ends with the kernel.
    named = [each for each in device if each.function and not each.function.startswith("NVIDIA Internal")]
    kernel = frames.bare_name(named[0 if kind is Kind.RACE else -1].function) if named else None

    head = record.head
    if kind is Kind.UNINITIALIZED_READ and device and (device[0].file or "").endswith(_GROUP_BARRIERS):
        head += wordings.IN_GROUP_BARRIER  # a finding keeps no device frames by which a suppression could know it
    wording = head.partition(" at ")[0] if device else head
    wording = "" if kind is Kind.RACE else _OF_THE_OCCURRENCE.sub("", wording)
    if device:
        stack = []
    elif kind is Kind.LEAK or frame is None:
        stack = host
    else:
        stack = host[: host.index(frame) + 1]  # who called the user's line makes no difference
    finding = Finding(
        kind=kind,
        message=clip(head),
        kernel=kernel,
        file=file,
        line=line,
        fault=digest(kind, wording, kernel, file, line, [each.text for each in stack]),
    )
    return with_stack(finding, host, root)


def _device_frames(head: str, details: list[str]) -> list[Frame]:
    in_head = None if head.startswith(("Program hit", "CUDA API", "Host API")) else _PLACE_IN_HEAD.search(head)
    return [frames.parse(place[1]) for place in (in_head, *map(_PLACE.match, details)) if place]


def _host_frames(details: list[str]) -> list[Frame]:
    texts: list[str] = []
    for line in details:
        if line.startswith("Host Frame:"):
            texts.append(line.removeprefix("Host Frame:").strip())
        elif texts and line.startswith("in "):  # CUDA 12 puts the module on a line of its own
            texts[-1] += " " + line
    return [frame for frame in map(frames.parse, texts) if not frame.is_plumbing]
