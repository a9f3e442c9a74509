"""Matching names to patterns, and misspellings to names."""

import difflib
import re
from collections.abc import Iterable
from functools import cache


@cache
def _compiled(pattern: str, tail: str) -> re.Pattern[str]:
    # Brackets are literal, since pytest's ids are full of them.
    body = re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")
    return re.compile(body + tail, re.DOTALL)


def matches(name: str, pattern: str) -> bool:
    """`*` stands for any text and `?` for one character. A pattern also matches whatever lies below it, after a `/`."""
    return _compiled(pattern, "(/.*)?").fullmatch(name) is not None


def matches_test(test: str, pattern: str) -> bool:
    """As `matches`; a file, class or function also stands for the tests and parameters in it."""
    return _compiled(pattern, r"((/|::|\[).*)?").fullmatch(test) is not None


def suggest(wrong: str, names: Iterable[str]) -> str:
    """The end of an error message: the nearest right spelling, or else the choices."""
    known = {name.lower(): name for name in names}
    if near := difflib.get_close_matches(wrong.lower(), known, n=1):
        return f"did you mean `{known[near[0]]}`?"
    return f"the choices are {listed(known.values(), 20)}" if known else "none is defined"


def listed(names: Iterable[str], most: int = 5) -> str:
    every = list(names)
    return ", ".join(every[:most]) + (f" and {len(every) - most} more" if len(every) > most else "")
