"""Threads that share nothing interleave in any way, and every way has the same faults. So they are put in one order."""

import re
from collections.abc import Callable

_THING = re.compile(r"\t(?!h[012]\b)([pgh]\d+)")  # but for the default streams
_AFFECTS_EVERY_THREAD = re.compile("Destroy|Reset|Capture")
_OLDER = "older"  # all that was made before these lines. One such buffer may point to another


def untangled(lines: list[str], has_variables: Callable[[str], bool]) -> list[str]:
    """Each group of threads that share a buffer, stream or event comes whole and in its own order, the oldest first."""
    threads = [int(line.split("\t", 2)[1]) for line in lines]
    if len(set(threads)) == 1:
        return lines
    oldest = {thread: thread for thread in threads}  # of its group
    users: dict[str, int] = {}
    for thread, line in zip(threads, lines, strict=True):
        _, _, kind, name, _, *words = line.rstrip("\n").split("\t", 6)
        if kind not in ("launch", "call", "made", "freed", "handle"):
            return lines
        if kind == "call" and _AFFECTS_EVERY_THREAD.search(name):
            return lines
        things = _THING.findall(line)
        if things and kind in ("made", "handle"):
            users.setdefault(things[0], thread)
        if kind == "launch" and has_variables(words[0]):
            things.append(_OLDER)
        for thing in things:
            groups = {oldest[thread], oldest[users.setdefault(thing if thing in users else _OLDER, thread)]}
            if len(groups) > 1:
                oldest = {each: min(groups) if group in groups else group for each, group in oldest.items()}
    return [line for _, line in sorted(zip(threads, lines, strict=True), key=lambda pair: oldest[pair[0]])]
