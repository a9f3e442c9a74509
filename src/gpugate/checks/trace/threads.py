"""Threads interleave unrelated work in any way, and every way has the same faults. So that work is put in one order."""

import re
from collections import defaultdict
from collections.abc import Callable

_THING = re.compile(r"\t(?!h[012]\b)([pgh]\d+)")  # but for the default streams
_KINDS = ("launch", "call", "made", "freed", "handle")
# With stream-ordered memory, it matters when another thread waits for the whole device.
_CONCERNS_EVERY_THREAD = re.compile("cu(Ctx|Device).*(Destroy|Reset)|cuStream.*Capture|cuMem(Alloc|Free).*Async")
_OLDER = "older"  # all memory from before these lines. One such buffer may point to another


def untangled(lines: list[str], has_variables: Callable[[str], bool]) -> list[str]:
    """Calls that share a buffer, stream or event stay in their order. So do all the calls of a thread that uses a
    default stream or waits for the device. A pool's other threads may trade their work."""
    calls = [line.split("\t", 5) for line in lines]
    if any(kind not in _KINDS or _CONCERNS_EVERY_THREAD.match(name) for _, _, kind, name, *_ in calls):
        return lines
    made, bound, used = set[str](), set[str](), list[list[str]]()
    for (_, thread, kind, _, _, *words), line in zip(calls, lines, strict=True):
        things = _THING.findall(line)
        if kind == "made":
            made.add(things[0])
        elif kind in ("launch", "call") and not any(thing[0] == "h" for thing in things):
            bound.add(thread)
        if kind == "launch" and has_variables(words[0].partition("\t")[0]):
            things.append(_OLDER)
        used.append([thing if thing[0] == "h" or thing in made else _OLDER for thing in things])

    leaders: dict[str, str] = {}

    def leader(thing: str) -> str:
        while (above := leaders.get(thing, thing)) != thing:
            leaders[thing] = leaders.get(above, above)
            thing = leaders[thing]
        return thing

    for (_, thread, *_), things in zip(calls, used, strict=True):
        if thread in bound or not things:
            things.append(thread)
        first = leader(things[0])
        for thing in things[1:]:
            leaders[leader(thing)] = first
    groups = defaultdict[str, list[str]](list)
    for things, line in zip(used, lines, strict=True):
        groups[leader(things[0])].append(line)
    return lines if len(groups) == 1 else [line for group in sorted(groups.values(), key=_likeness) for line in group]


def _likeness(group: list[str]) -> tuple[list[str], int]:
    """What is the same in every run. A launch's arguments are not, for their padding."""
    calls = (line.split("\t", 2)[2] for line in group)
    texts = [call.split("\t", 2)[1] if call.startswith("launch") else _THING.sub("", call) for call in calls]
    return texts, int(group[0].split("\t", 2)[1])
