"""Finds the files in which a test is written."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

_C_FAMILY = {".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hh", ".hpp", ".inc", ".inl"}
_DEFINITION = re.compile(r'^\s*\w*(?:TEST|SCENARIO)\w*\s*\(((?:"(?:\\.|[^"\\])*"|[^()"])*)', re.MULTILINE)


class TestFiles:
    __test__ = False

    def __init__(self, root: Path, files: Iterable[str]) -> None:
        self._root, self._files = root, set(files)
        self._by_name = defaultdict[str, list[str]](list)
        for file in self._files:
            self._by_name[PurePosixPath(file).name].append(file)

    def of(self, test: str, command: Sequence[str]) -> list[str]:
        """`command` started the test, and has the project's files relative to its root. Where several files could be
        meant, all count."""
        path, _, case = test.partition("::")
        if path.endswith(".py") and (found := self._meant_by(path)):
            above = {str(folder / "conftest.py") for file in found for folder in PurePosixPath(file).parents}
            return sorted({*found, *above & self._files})
        name = (case or path).removeprefix("Scenario: ")
        names = name, name.partition(" - ")[0], re.split(r"[/<]", name.partition(".")[2])[0]
        defining = {file for each in names for file in self._definitions.get(each, ())}
        named = {file for word in command for file in self._meant_by(word)}
        # A program with no cases is most often built from a file of its name.
        sources = (PurePosixPath(word).name + suffix for word in command[:1] if not case for suffix in _C_FAMILY)
        return sorted({*defining, *named, *(file for source in sources for file in self._by_name.get(source, ()))})

    def _meant_by(self, path: str) -> list[str]:
        """pytest's root and a test's working folder may lie above or below the project's."""
        namesakes, tail = self._by_name.get(PurePosixPath(path).name, ()), path.rpartition("../")[2]
        return [file for file in namesakes if f"/{file}".endswith(f"/{tail}") or path.endswith(f"/{file}")]

    @cached_property
    def _definitions(self) -> dict[str, set[str]]:
        """By each word and string in a macro such as TEST or TEST_CASE, the files that have it."""
        found = defaultdict(set)
        for file in self._files:
            with suppress(OSError):
                if PurePosixPath(file).suffix.lower() in _C_FAMILY:
                    for arguments in _DEFINITION.findall((self._root / file).read_text("utf-8-sig", "replace")):
                        for string, word in re.findall(r'"((?:\\.|[^"\\])*)"|(\w+)', arguments):
                            found[string or word].add(file)
        found.pop("", None)
        return found
