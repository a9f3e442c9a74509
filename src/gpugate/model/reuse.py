"""What lets a later run skip a test under a check."""

from datetime import UTC, date, datetime
from enum import StrEnum

from msgspec import Struct

OUTSIDE = ""
"""Stands in a test's place for the work that its process does outside any test."""


def day_of(time: float) -> date:
    """A time from a stored folder can be any number."""
    return datetime.fromtimestamp(min(max(time, 0), 2**35), UTC).date()


class Aspect(StrEnum):
    """A part of a fingerprint. A report names the first that differs."""

    FILES = "files"
    CODE = "code"
    MEMORY = "memory"
    COPIES = "copies"
    LAUNCHES = "launches"
    STRUCTURES = "structures"
    ORDER = "order"
    SCOPE = "scope"


class Fingerprint(Struct, frozen=True, kw_only=True, omit_defaults=True):
    aspects: dict[Aspect, str] = {}  # digests
    padding: bytes = b""  # deflated: for each byte of its structure arguments, 0 if that does not count and else 0xff
    after: tuple[str, ...] = ()  # tests whose work is part of its own, since it uses what they left on the GPU
    doubted: bool = False  # it has only the aspects that both traces agree on, which show whether they change
    reusable: bool = False  # the check saw this very work. If not, the fingerprint serves only the tests after it
