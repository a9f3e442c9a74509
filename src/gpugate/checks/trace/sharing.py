"""Which tests build on what earlier ones left on the GPU."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from gpugate.model.reuse import OUTSIDE


class Turn:
    """A stretch of one test, with the buffers, graphs and images with variables that it touched."""

    def __init__(self, test: str) -> None:
        self.test, self.touched = test, set[str]()
        self.pointed_at: dict[str, str] = {}  # from a structure, each with the test that made it
        self.freed: set[str] = set()  # other tests' buffers


def predecessors(turns: Sequence[Turn], pointed_at: Mapping[str, Collection[str]]) -> dict[str, tuple[str, ...]]:
    """For the tests of one process. Whoever next touches any of what a turn touched takes over all of it, since one
    buffer may point to another. A structure's pointer may be padding, unless the other trace has it too."""
    holders: dict[str, Turn] = {}
    heirs: dict[Turn, Turn] = {}
    after, freers = defaultdict[Turn, set[str]](set), defaultdict[Turn, set[str]](set)

    def last_heir(holder: Turn) -> Turn:
        while holder in heirs:
            holder = heirs[holder]
        return holder

    for turn in turns:
        for thing in turn.freed & holders.keys():  # what is left of that turn may still point to it
            freers[last_heir(holders[thing])].add(turn.test)
        confirmed = (thing for thing, maker in turn.pointed_at.items() if maker in pointed_at.get(turn.test, ()))
        for thing in (*turn.touched, *confirmed):
            if (holder := last_heir(holders.get(thing, turn))) is not turn:
                after[turn] |= after[holder] if holder.test == OUTSIDE else {holder.test}
                after[turn] |= freers[holder] - {OUTSIDE}
                heirs[holder] = turn
            holders[thing] = turn
    by_test = defaultdict[str, set[str]](set)
    for turn, earlier in after.items():
        by_test[turn.test] |= earlier - {turn.test}
    return {test: tuple(sorted(earlier)) for test, earlier in by_test.items() if test != OUTSIDE}
