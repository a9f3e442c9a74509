"""Reads the trace of one process (native/trace/trace.h), and sums up each test's share of it."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cache
from itertools import groupby
from typing import NamedTuple

from msgspec import Struct

from gpugate.checks.trace.arguments import Pointer, split_launch
from gpugate.checks.trace.code import can_be_written
from gpugate.checks.trace.sharing import Turn
from gpugate.checks.trace.threads import untangled
from gpugate.model.names import digest, portable
from gpugate.model.reuse import OUTSIDE, Aspect

_ASPECTS = {"launch": Aspect.LAUNCHES, "made": Aspect.MEMORY, "freed": Aspect.MEMORY}
_PER_THREAD_STREAM = "h2"
_MAKES, _UNMAKES = re.compile("Create|MemMap|Open|Import"), re.compile("Destroy|Release|Unmap|Close")
_portable = cache(portable)  # a long name comes again with each launch


class Layout(NamedTuple):
    kernel: str
    size: int  # of the structures of one launch
    foreign: bool


class Trace(Struct):
    """One test's GPU work in one run."""

    aspects: dict[Aspect, str] = {}
    code: dict[str, set[str]] = {}  # by kernel
    structures: dict[Layout, bytes] = {}  # the arguments that may hold padding, launch after launch
    pointed_at: set[str] = set()  # the tests that made the buffers in those
    pointers: dict[Layout, dict[int, Pointer]] = {}  # by their place there
    after: tuple[str, ...] = ()  # the tests that left it device memory or a graph
    frees_for: set[str] = set()  # the other tests whose buffers it frees
    keeps_memory: bool = False  # no test frees some buffer that it made
    has_threads: bool = False
    doubt: str = ""


NO_TRACE = Trace()


class Image(Struct, frozen=True):
    digest_of: Callable[[str], str]
    has_variables: bool


class _Test:
    def __init__(self) -> None:
        self.texts, self.code = defaultdict[Aspect, list[str]](list), defaultdict[str, set[str]](set)
        self.structures = defaultdict[Layout, bytearray](bytearray)
        self.pointers = defaultdict[Layout, dict[int, Pointer]](dict)
        self.reached: set[str] = set()
        self.frees_for: set[str] = set()
        self.names: dict[str, str] = {}  # buffers and handles, numbered as this test comes to them
        self.made: list[str] = []
        self.turns: list[Turn] = []
        self.count, self.doubt, self.has_threads = 0, "", False


class Reader:
    def __init__(self, image: Callable[[str], Image], foreign: Collection[str]) -> None:
        self.turns: list[Turn] = []
        self._image, self._foreign, self._tests = image, foreign, defaultdict[str, _Test](_Test)
        self._descriptions = {f"h{number}": f"default stream {number}" for number in range(2)}
        self._held: set[str] = set()  # all that a turn has touched
        self._homes: dict[str, str] = {}  # a variable's buffer, and its image
        self._births: dict[str, str] = {}  # a buffer, with the test that made it and its number there
        self._written: set[str] = set()  # images whose variables the host can reach
        self._freed: set[str] = set()
        self._unknown_objects: list[str] = []
        self._settings = self._lost = self._thread = ""
        self._turn, self._test = Turn(OUTSIDE), _Test()

    def read(self, lines: Iterable[str], test_at: Callable[[int], str]) -> dict[str, Trace]:
        main_thread = ""
        for test, turn in groupby(lines, lambda line: test_at(int(line[: line.index("\t")]))):
            self._turn, self._test = Turn(test), self._tests[test]
            self._test.turns.append(self._turn)
            self.turns.append(self._turn)
            lasting = (f"an object from {call} was in use" for call in self._unknown_objects)
            self._doubt(self._lost or next(lasting, ""))
            if not (calls := list(turn))[-1].endswith("\n"):
                raise ValueError("the trace was cut off")
            main_thread = main_thread or calls[0].split("\t")[1]
            if any(line.split("\t", 2)[1] != main_thread for line in calls):
                calls, self._test.has_threads = untangled(calls, self._has_variables), True
            for line in calls:
                _, self._thread, kind, name, result, *words = line[:-1].split("\t")
                self._take(kind, name, result, words)
        return {name: self._trace(test) for name, test in self._tests.items()}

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
            case "freed" if result == "0" and first.startswith("p") and first not in self._test.reached:
                self._free(first)  # when an earlier test's garbage goes is of no account
            case "call" if result == "0" and self._turn.test == OUTSIDE and name.startswith("cuCtxSynchronize"):
                pass  # the runner waits once after each test, however many there are
            case _:
                self._record(kind, name, result, first, words)

    def _record(self, kind: str, name: str, result: str, first: str, words: list[str]) -> None:
        test = self._test
        if kind == "made":
            self._descriptions[first] = f"{name} {words[1]}"
            self._births[first] = f"{self._turn.test} {len(test.made)}"
            test.made.append(first)
        elif kind == "freed" and result == "0":
            self._free(first)
        elif kind == "setting":
            self._settings = digest(self._settings, name, result, words)
        elif kind == "launch":
            test.code[name].add(code := self._image(first).digest_of(name))
            test.texts[Aspect.CODE].append(code)
            if self._has_variables(first):
                self._touch(first)
            foreign = name in self._foreign
            words, values, pointers = split_launch(name, words[1:], self._named_by_birth, foreign=foreign)
            words.append(self._settings)
            if values:
                layout = Layout(_portable(name), len(values), foreign)
                test.pointers[layout] |= {len(test.structures[layout]) + at: each for at, each in pointers.items()}
                test.structures[layout] += values
        aspect = _ASPECTS.get(kind) or (Aspect.COPIES if name.startswith(("cuMemcpy", "cuMemset")) else Aspect.ORDER)
        text, order = test.texts[aspect], [aspect.value]
        text += ("\n", _portable(name), result)
        for word in words:
            is_thing = word[:1] in "pgh" and word[1:2].isdigit()
            text.append(self._named(word) if is_thing else word)
            if is_thing and word[0] == "h":
                order.append(text[-1])
        test.texts[Aspect.ORDER] += order

    def _free(self, thing: str) -> None:
        self._freed.add(thing)
        if thing in self._births and self._maker(thing) != self._turn.test:
            self._test.frees_for.add(self._maker(thing))
            self._turn.freed.add(thing)

    def _has_variables(self, image: str) -> bool:
        return self._image(image).has_variables or image in self._written

    def _named(self, word: str) -> str:
        thing, plus, offset = (f"{word}:{self._thread}" if word == _PER_THREAD_STREAM else word).partition("+")
        test = self._test
        test.reached.add(thing)
        if thing[0] != "h" and (carrier := self._carrier(thing)):
            self._touch(carrier)
        if thing not in test.names:
            test.count += 1
            test.names[thing] = f"{thing[0]}{test.count} {self._descriptions.get(thing)}"
        return f"{test.names[thing]}{plus}{offset}"

    def _named_by_birth(self, pointer: str) -> str:
        """It does not depend on which other buffers the test has come to."""
        thing, _, offset = pointer.partition("+")
        self._test.reached.add(thing)
        if carrier := self._carrier(thing):
            # Not the buffer's number or size, which differ between the traces if its maker's work does.
            self._turn.pointed_at[carrier] = self._maker(thing) or self._homes.get(thing, "")
            self._held.add(carrier)
        return f"{self._births.get(thing, '')} {self._descriptions.get(thing, '')} {offset}"

    def _maker(self, buffer: str) -> str:
        return self._births.get(buffer, "").rpartition(" ")[0]

    def _carrier(self, thing: str) -> str:
        """What can take its content from test to test. Pinned memory is hashed whenever the GPU can read it."""
        is_pinned = "Host" in self._descriptions.get(thing, "") and thing not in self._homes
        return "" if is_pinned else self._homes.get(thing, thing)

    def _touch(self, thing: str) -> None:
        self._turn.touched.add(thing)
        self._held.add(thing)

    def _doubt(self, why: str) -> None:
        """What the trace does not show may have touched anything."""
        if why and not self._test.doubt:
            self._test.doubt = why
            self._held -= self._freed
            self._held |= self._written
            self._turn.touched |= self._held

    def _trace(self, test: _Test) -> Trace:
        if test.made:  # a leak is the fault of the test that allocated, whoever should have freed
            test.texts[Aspect.MEMORY] += (str(buffer in self._freed) for buffer in test.made)
        if test.structures:  # these know a buffer by its birth, and the other calls by its turn
            made = set(test.made)
            test.texts[Aspect.LAUNCHES] += (self._births.get(thing, "") for thing in test.names if thing not in made)
        return Trace(
            aspects={aspect: digest("\t".join(text)) for aspect, text in test.texts.items()},
            code=test.code,
            structures={kernel: bytes(values) for kernel, values in test.structures.items()},
            pointed_at={each for turn in test.turns for each in turn.pointed_at.values()},
            pointers=test.pointers,
            frees_for=test.frees_for,
            keeps_memory=not self._freed.issuperset(test.made),
            has_threads=test.has_threads,
            doubt=test.doubt,
        )
