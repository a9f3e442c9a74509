"""Reads the trace of one process (native/trace/trace.h), and sums up each test's share of it."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from itertools import groupby

from msgspec import Struct

from gpugate.checks.binaries import demangle
from gpugate.checks.trace.code import can_be_written
from gpugate.checks.trace.threads import untangled
from gpugate.model.names import digest, portable
from gpugate.model.reuse import OUTSIDE, Aspect

_ASPECTS = {"launch": Aspect.LAUNCHES, "made": Aspect.MEMORY, "freed": Aspect.MEMORY}
_PER_THREAD_STREAM = "h2"
_MAKES, _UNMAKES = re.compile("Create|MemMap|Open|Import"), re.compile("Destroy|Release|Unmap|Close")
_SCALAR = re.compile(r"[^<(]*(\*( ?(const|restrict|volatile))*|\b(bool|char|short|int|long|float|double))|.*\*")
_portable = cache(portable)  # a long name comes again with each launch


class Trace(Struct):
    """One test's GPU work in one run."""

    aspects: dict[Aspect, str] = {}
    code: dict[str, set[str]] = {}  # by kernel
    structures: bytes = b""  # the arguments that may hold padding, end to end
    after: tuple[str, ...] = ()  # the tests that left it device memory or a graph
    doubt: str = ""


NO_TRACE = Trace()


class Image(Struct, frozen=True):
    digest_of: Callable[[str], str]
    has_variables: bool


class _Turn:
    """A stretch of one test. Whoever next touches any of what it touched takes over all of it, since one buffer may
    point to another."""

    def __init__(self, test: str) -> None:
        self.test, self.after = test, set[str]()
        self.heir: _Turn | None = None


class _Test:
    def __init__(self) -> None:
        self.hashes = defaultdict[Aspect, hashlib.blake2b](lambda: hashlib.blake2b(digest_size=8))
        self.code, self.structures = defaultdict[str, set[str]](set), bytearray()
        self.names: dict[str, str] = {}  # buffers and handles, numbered as this test comes to them
        self.made: list[str] = []
        self.turns: list[_Turn] = []
        self.count, self.doubt = 0, ""


class Reader:
    def __init__(self, image: Callable[[str], Image]) -> None:
        self._image, self._tests = image, defaultdict[str, _Test](_Test)
        self._descriptions = {f"h{number}": f"default stream {number}" for number in range(2)}
        self._holders: dict[str, _Turn] = {}  # by buffer, graph, or image with variables
        self._homes: dict[str, str] = {}  # a variable's buffer, and its image
        self._written: set[str] = set()  # images whose variables the host can reach
        self._freed: set[str] = set()
        self._unknown_objects: list[str] = []
        self._settings = self._lost = ""
        self._turn, self._test = _Turn(OUTSIDE), _Test()

    def read(self, lines: Iterable[str], test_at: Callable[[int], str]) -> dict[str, Trace]:
        for test, turn in groupby(lines, lambda line: test_at(int(line.partition("\t")[0]))):
            self._turn, self._test = _Turn(test), self._tests[test]
            self._test.turns.append(self._turn)
            lasting = (f"an object from {call} was in use" for call in self._unknown_objects)
            self._doubt(self._lost or next(lasting, ""))
            if not (calls := list(turn))[-1].endswith("\n"):
                raise ValueError("the trace was cut off")
            for line in untangled(calls, self._has_variables):
                _, thread, kind, name, result, *words = line.rstrip("\n").split("\t")
                self._take(kind, name, result, [f"{w}:{thread}" if w == _PER_THREAD_STREAM else w for w in words])
        return {name: self._trace(name, test) for name, test in self._tests.items()}

    def _take(self, kind: str, name: str, result: str, words: list[str]) -> None:
        first = words[0].partition("+")[0] if words else ""
        match kind:
            case "full":
                raise ValueError("the trace is too long")
            case "doubt" | "lost":
                self._lost = name if kind == "lost" else self._lost
                self._doubt(name)
            case "unknown":
                self._doubt(f"it calls {name}, which the fingerprint does not know")
                if result == "0" and _MAKES.search(name):
                    self._unknown_objects.append(name)
                elif result == "0" and _UNMAKES.search(name):
                    del self._unknown_objects[-1:]
            case "variable":
                self._descriptions[first], self._homes[first] = f"{portable(name)} {words[1]}", words[2]
                self._written.update([words[2]] if can_be_written(name) else ())
            case "handle" if result == "0":
                self._descriptions[first] = " ".join(words[1:])
                self._test.names.pop(first, None)
            case "freed" if result == "0" and first.startswith("p") and first not in self._test.names:
                self._freed.add(first)  # when an earlier test's garbage goes is of no account
            case "call" if result == "0" and name.startswith("cuCtxSynchronize") and self._turn.test == OUTSIDE:
                pass  # the runner waits once after each test, however many there are
            case _:
                self._record(kind, name, result, first, words)

    def _record(self, kind: str, name: str, result: str, first: str, words: list[str]) -> None:
        test = self._test
        if kind == "made":
            self._descriptions[first] = f"{name} {words[1]}"
            test.made.append(first)
        elif kind == "freed" and result == "0":
            self._freed.add(first)
        elif kind == "setting":
            self._settings = digest(self._settings, name, result, words)
        elif kind == "launch":
            test.code[name].add(code := self._image(first).digest_of(name))
            test.hashes[Aspect.CODE].update(code.encode())
            if self._has_variables(first):
                self._touch(first)
            words = [self._settings, *self._without_structures(name, words[1:])]
        named = [self._named(word) if word[:1] in ("p", "h", "g") and word[1:2].isdigit() else word for word in words]
        aspect = _ASPECTS.get(kind) or (Aspect.COPIES if name.startswith(("cuMemcpy", "cuMemset")) else Aspect.ORDER)
        streams = [word for word, raw in zip(named, words, strict=True) if raw.startswith("h")]
        test.hashes[aspect].update(repr((_portable(name), result, named)).encode())
        test.hashes[Aspect.ORDER].update(repr((aspect.name, streams)).encode())

    def _has_variables(self, image: str) -> bool:
        return self._image(image).has_variables or image in self._written

    def _without_structures(self, kernel: str, words: list[str]) -> list[str]:
        places = [place for place, word in enumerate(words) if word.startswith("=")]
        scalars = _scalar_parameters(kernel)
        for number, place in enumerate(places):
            value = bytes.fromhex(words[place][1:])
            if not (scalars[number] if len(scalars) == len(places) else len(value) <= 8):
                self._test.structures += value + bytes(-len(value) % 8)  # so that addresses stay aligned
                words[place] = f"={len(value)} bytes"
        return words

    def _named(self, word: str) -> str:
        thing, plus, offset = word.partition("+")
        test = self._test
        # Pinned memory carries nothing over unseen: its content is hashed whenever the GPU can read it.
        if not (thing.startswith("h") or ("Host" in self._descriptions.get(thing, "") and thing not in self._homes)):
            self._touch(self._homes.get(thing, thing))
        if thing not in test.names:
            test.count += 1
            test.names[thing] = f"{thing[0]}{test.count} {self._descriptions.get(thing)}"
        return f"{test.names[thing]}{plus}{offset}"

    def _touch(self, thing: str) -> None:
        holder = self._holders.get(thing, self._turn)
        while holder.heir:
            holder = holder.heir
        if holder is not self._turn:
            self._turn.after |= holder.after if holder.test == OUTSIDE else {holder.test}
            holder.heir = self._turn
        self._holders[thing] = self._turn

    def _doubt(self, why: str) -> None:
        """What the trace does not show may have touched anything."""
        if why and not self._test.doubt:
            self._test.doubt = why
            self._holders = {thing: turn for thing, turn in self._holders.items() if thing not in self._freed}
            for thing in (*self._holders, *self._written):
                self._touch(thing)

    def _trace(self, name: str, test: _Test) -> Trace:
        if test.made:  # a leak is the fault of the test that allocated, whoever should have freed
            test.hashes[Aspect.MEMORY].update(bytes(buffer in self._freed for buffer in test.made))
        after = {earlier for turn in test.turns for earlier in turn.after} - {name}
        return Trace(
            aspects={aspect: state.hexdigest() for aspect, state in test.hashes.items()},
            code=test.code,
            structures=bytes(test.structures),
            after=() if name == OUTSIDE else tuple(sorted(after)),
            doubt=test.doubt,
        )


@cache
def _scalar_parameters(kernel: str) -> list[bool]:
    """Which of a C++ kernel's parameters are numbers or pointers. Any other name tells nothing."""
    signature, depth = demangle(kernel), 0
    parameters = [""]
    for character in reversed(signature[:-1] if signature.endswith(")") else ""):
        depth += (character in ")>]}") - (character in "(<[{")
        if depth < 0:
            return [bool(_SCALAR.fullmatch(each.strip())) for each in parameters]
        if character == "," and not depth:
            parameters.insert(0, "")
        else:
            parameters[0] = character + parameters[0]
    return []
