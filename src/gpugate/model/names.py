"""Matching names to patterns, and misspellings to names."""

import difflib
import re
from collections.abc import Iterable
from functools import cache


def _regex(pattern: str) -> str:
    # Brackets are literal, since pytest's ids are full of them.
    first, *pieces = (re.escape(piece).replace(r"\?", ".") for piece in pattern.split("*"))
    # Each inner piece takes its first match for good, so that many stars cost no more than one. Python 3.8, where
    # the pytest plugin may run this, has no atomic groups; a look-ahead and a back-reference make one.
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


def suggest(wrong: str, names: Iterable[str]) -> str:
    """The end of an error message: the nearest right spelling, or else the choices."""
    known = {name.lower(): name for name in names}
    if near := difflib.get_close_matches(wrong.lower(), known, n=1):
        return f"did you mean `{known[near[0]]}`?"
    return f"the choices are {listed(known.values(), 20)}" if known else "none is defined"


def listed(names: Iterable[str], most: int = 5) -> str:
    every = list(names)
    return ", ".join(every[:most]) + (f" and {len(every) - most} more" if len(every) > most else "")
