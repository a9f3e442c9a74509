"""Matching names to patterns, and misspellings to names."""

import difflib
import re
from collections.abc import Iterable
from functools import cache
from hashlib import blake2b

# A length, the kind of name, a hash of the file's path, and the length of the file's name, which follows.
_FILE_ID = re.compile(r"(\d?)(\d\d)(_INTERNAL|_GLOBAL__N_|_)_[0-9a-f]{8}_(\d+)_")


def _regex(pattern: str) -> str:
    # Brackets are literal, since pytest's ids are full of them.
    first, *pieces = (re.escape(piece).replace(r"\?", ".") for piece in pattern.split("*"))
    # Each inner piece keeps its first match, so that many stars cost no more than one. A look-ahead and a
    # back-reference stand in for an atomic group, which Python before 3.11.5 matches wrongly.
    inner = (f"(?=(?P<g{number}>.*?{piece}))(?P=g{number})" for number, piece in enumerate(pieces[:-1]))
    return "".join((first, *inner, *(f".*{last}" for last in pieces[-1:])))


def matches(name: str, pattern: str) -> bool:
    """`*` stands for any text and `?` for one character. A pattern also matches whatever lies below it, after a `/`."""
    return re.fullmatch(_regex(pattern) + "(/.*)?", name, re.DOTALL) is not None


@cache
def regex_for_tests(pattern: str) -> str:
    """As in `matches`; a file, class or function also stands for the tests and parameters in it."""
    return _regex(pattern) + r"((/|::|\[).*)?"


def matches_test(test: str, pattern: str) -> bool:
    return re.fullmatch(regex_for_tests(pattern), test, re.DOTALL) is not None


def may_hold(node: str, pattern: str) -> bool:
    """Whether a test that matches may lie in this file, folder or class."""
    file = pattern.partition("::")[0]
    if node.endswith(".py") and file.endswith(".py"):
        return matches_test(node, file)
    fixed = re.split(r"[*?]", pattern)[0]
    return fixed.startswith((f"{node}/", f"{node}::")) or (fixed != pattern and node.startswith(fixed))


def suggest(wrong: str, names: Iterable[str]) -> str:
    """The end of an error message: the nearest right spelling, or else the choices."""
    known = {name.lower(): name for name in names}
    if near := difflib.get_close_matches(wrong.lower(), known, n=1):
        return f"did you mean `{known[near[0]]}`?"
    return f"the choices are {listed(known.values(), 20)}" if known else "none is defined"


def digest(*parts: object) -> str:
    """A short name for these values."""
    return blake2b(repr(parts).encode(), digest_size=8).hexdigest()


def portable(symbol: str) -> str:
    """A symbol as every build of its source has it.

    nvcc puts an id of the file into the names that are private to it. The id holds a hash of the file's path and, if
    the file defines nothing external, the compiler's process id. Only the file's name is kept.
    """
    if not (found := _FILE_ID.search(symbol)):
        return symbol
    file_end, start = found.end() + int(found[4]), found.start(3) + (found[3] == "_")
    # The name before it may end in a digit, which is then no part of the length.
    length_at = found.start(2) if start + int(found[2]) > file_end else found.start()
    end = max(file_end, start + int(symbol[length_at : found.start(3)]))
    return f"{symbol[:length_at]}{found[3]}_{symbol[found.end() : file_end]}_{portable(symbol[end:])}"


def listed(names: Iterable[str], most: int = 5) -> str:
    every = list(names)
    return ", ".join(every[:most]) + (f" and {len(every) - most} more" if len(every) > most else "")
