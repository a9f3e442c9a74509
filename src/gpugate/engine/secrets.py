"""Keeps the environment's secrets out of what is stored, and so out of every report."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

MASK = "***"
_SECRET_NAME = re.compile(
    r"TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|API_?KEY|ACCESS_?KEY|(^|_)(KEY|PASS|PAT|JWT|AUTH)$", re.I
)
_SHORTEST = 6
# Names and closed sets that the verdicts hang on, and which hold no program's words.
_STRUCTURAL = {"gate", "run", "toolchain", "kind", "cause", "outcome", "ending", "expected", "instrumented"}
_KEYED_BY_TEST = {"left_out", "plain_launchers"}


class Secrets:
    def __init__(self, variables: Iterable[tuple[str, str]]) -> None:
        values = set()
        for name, value in variables:
            if _SECRET_NAME.search(name):
                values |= {value, *value.splitlines()}
            values |= set(re.findall(r"://[^/:@\s]*:([^/@\s]+)@", value))
        texts = {value.encode(errors="replace").decode() for value in values if len(value) >= _SHORTEST}
        self._values = sorted(texts, key=len, reverse=True)

    def text(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MASK)
        return text

    def log(self, content: bytes) -> bytes:
        for value in self._values:
            content = content.replace(value.encode(), MASK.encode())
        return content

    def record(self, record: Any) -> Any:
        encoded = msgspec.json.encode(record)
        if not any(msgspec.json.encode(value)[1:-1] in encoded for value in self._values):
            return record
        return msgspec.convert(self._masked(msgspec.to_builtins(record)), type(record))

    def _masked(self, value: Any, field: str = "") -> Any:
        if field in _STRUCTURAL:
            return value
        if isinstance(value, dict):
            by_test = field in _KEYED_BY_TEST
            return {self.text(key) if by_test else key: self._masked(item, key) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._masked(item) for item in value]
        return self.text(value) if isinstance(value, str) else value
