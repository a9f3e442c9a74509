"""Threads that share nothing interleave in any way, and every way has the same faults. So they are put in one order."""

import re
from collections.abc import Callable

_THING = re.compile(r"\t(?!h[012]\b)([pgh]\d+)")  # but for the default streams
_KINDS = ("launch", "call", "made", "freed", "handle")
# With stream-ordered memory, it matters when another thread waits for the whole device.
_CONCERNS_EVERY_THREAD = re.compile("cu(Ctx|Device).*(Destroy|Reset)|cuStream.*Capture|cuMem(Alloc|Free).*Async")
_OLDER = "older"  # all that was made before these lines. One such buffer may point to another


def untangled(lines: list[str], has_variables: Callable[[str], bool]) -> list[str]:
    """Each group of threads that share a buffer, stream or event comes whole and in its own order, the oldest first."""
    threads = [int(line.split("\t", 2)[1]) for line in lines]
    if len(set(threads)) == 1:
        return lines
    elder = {thread: thread for thread in threads}

    def oldest(thread: int) -> int:
        while elder[thread] != thread:
            elder[thread] = elder[elder[thread]]
            thread = elder[thread]
        return thread

    users: dict[str, int] = {}
    for thread, line in zip(threads, lines, strict=True):
        _, _, kind, name, _, *words = line.rstrip("\n").split("\t", 6)
        if kind not in _KINDS or _CONCERNS_EVERY_THREAD.match(name):
            return lines
        things = _THING.findall(line)
        if things and kind in ("made", "handle"):
            users.setdefault(things[0], thread)
        if kind == "launch" and has_variables(words[0]):
            things.append(_OLDER)
        for thing in things:
            groups = oldest(thread), oldest(users.setdefault(thing if thing in users else _OLDER, thread))
            elder[max(groups)] = min(groups)
    return [line for _, line in sorted(zip(threads, lines, strict=True), key=lambda pair: oldest(pair[0]))]
