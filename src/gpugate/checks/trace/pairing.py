"""What looks like a pointer in a structure may be padding. The other run's trace of the same test tells which."""

from array import array

from msgspec.structs import replace

from gpugate.checks.trace.arguments import POINTER
from gpugate.checks.trace.reading import NO_TRACE, Trace
from gpugate.checks.trace.sharing import Turn, predecessors
from gpugate.model.names import digest
from gpugate.model.reuse import Aspect

UNSTEADY = "its GPU work differs from run to run"


def linked(traces: dict[str, Trace], processes: list[list[Turn]], other: dict[str, Trace]) -> dict[str, Trace]:
    """The traces of one run with their `after`, and with only those pointers that the other run confirms."""
    pointed_at = {test: trace.pointed_at for test, trace in other.items()}
    pointed_at |= {t: ours.pointed_at for t, ours in traces.items() if _point_apart(ours, other.get(t, NO_TRACE))}
    after = {test: earlier for turns in processes for test, earlier in predecessors(turns, pointed_at).items()}
    return {
        test: replace(_confirmed(trace, other.get(test, NO_TRACE)), after=after.get(test, ()))
        for test, trace in traces.items()
    }


def _point_apart(ours: Trace, theirs: Trace) -> bool:
    """Whether both have a pointer in one place, under two names. In each run another test may have made the buffer."""
    return any(
        ours.structures[layout][at : at + POINTER] != theirs.structures[layout][at : at + POINTER]
        for layout, places in theirs.pointers.items()
        for at in places.keys() & ours.pointers.get(layout, {}).keys()
    )


def _confirmed(ours: Trace, theirs: Trace) -> Trace:
    structures, pinned = {}, []
    for layout, values in ours.structures.items():
        their_values, their_pointers = theirs.structures.get(layout, b""), theirs.pointers.get(layout, {})
        plain = bytearray(values)
        for at, pointer in ours.pointers[layout].items():
            name = values[at : at + POINTER]
            if pointer.pinned and at in their_pointers and their_pointers[at].pinned:
                pinned.append((layout, at, name))  # it is no padding, so its content counts whatever a mask leaves out
            if name != their_values[at : at + POINTER]:
                plain[at : at + POINTER] = pointer.address  # a field and the padding after it can make an address
        structures[layout] = bytes(plain)
    launches = {Aspect.LAUNCHES: digest(ours.aspects[Aspect.LAUNCHES], pinned)} if pinned else {}
    doubt = ours.doubt or (UNSTEADY if ours.has_threads and _traded(ours, theirs) else "")
    return replace(ours, structures=structures, aspects=ours.aspects | launches, doubt=doubt)


def _traded(first: Trace, second: Trace) -> bool:
    """Whether a field has the same values in another order, as when threads trade jobs. It is then no padding."""
    for layout, values in first.structures.items():
        ours, theirs, step = array("I", values), array("I", second.structures.get(layout, b"")), layout.size // 4
        for these, those in ((ours[at::step], theirs[at::step]) for at in range(step)):
            if these != those and sorted(these) == sorted(those):
                return True
    return False
