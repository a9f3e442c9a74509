"""Turns one of Compute Sanitizer's records into a finding."""

import re

from gpugate.checks.logs import frames, wordings
from gpugate.checks.logs.blocks import as_text
from gpugate.checks.logs.frames import Frame
from gpugate.checks.logs.records import Record
from gpugate.checks.logs.tally import clip, clip_frames, digest
from gpugate.model.evidence import Finding
from gpugate.model.words import Kind

_PLACE_IN_HEAD = re.compile(r"(?:access|\)|address: 0x\w+) at (.*)")
_PLACE = re.compile(r"(?:at |Device Frame: ?|(?:Read|Write) Thread \([^)]*\)(?: \([^)]*\))? at )(.*)")
_OF_THE_OCCURRENCE = re.compile(r"0x\w+|\d[\d,.]*")
_OF_THE_THREAD = (b"by thread", b"Address ", b"Access to ", b"and is ", b"Current Value", b"Uninitialized access")
_ADDRESSES = re.compile(r"0x\w+| in block \(.*|Leaked [\d,.]+")


def signature(record: Record) -> int:
    """Equal for records that differ only in thread and address, so that a flood is described once."""
    stable = [
        line.endswith(b"misaligned") if line.lstrip().startswith(_OF_THE_THREAD) else line for line in record.details
    ]
    return hash((_ADDRESSES.sub("", record.head), *stable))


def describe(record: Record, root: str | None) -> Finding:
    details = [as_text(line) for line in record.details]
    kind = wordings.kind(record.head, "\n".join(details))
    device, host = _device_frames(record.head, details), _host_frames(details)
    frame, file = frames.users_frame(device, root) or frames.users_frame(host, root) or (None, None)
    line = frame.line if frame else None
    # A race names two accesses; any other stack ends with the kernel.
    named = [each for each in device if each.function and not each.function.startswith("NVIDIA Internal")]
    kernel = frames.bare_name(named[0 if kind is Kind.RACE else -1].function) if named else None

    wording = "" if kind is Kind.RACE else _OF_THE_OCCURRENCE.sub("", record.head)
    if device:
        stack = []
    elif kind is Kind.LEAK or frame is None:
        stack = host
    else:
        stack = host[: host.index(frame) + 1]  # who called the user's line makes no difference
    return Finding(
        kind=kind,
        message=clip(record.head),
        kernel=kernel,
        file=file,
        line=line,
        frames=clip_frames(each.text for each in host),
        fault=digest(kind, wording, kernel, file, line, [each.text for each in stack]),
    )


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
