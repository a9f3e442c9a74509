"""Everything that a build's result depends on, and whether that is really all."""

import hashlib
import mmap
import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from gpugate.engine.source import walk, without_results
from gpugate.model.names import listed, matches
from gpugate.model.plan import CMake, Source, Variant, Words
from gpugate.verdicts.merge import differing


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    toolchain: str
    command: Words
    cmake: CMake | None
    env: dict[str, str]
    python: str | None
    files: dict[str, str]
    location: str | None = None  # only for a build that holds absolute paths

    @property
    def key(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()

    def changes_since(self, last: "Recipe") -> str:
        parts = [
            f"`{name}`"
            for name in ("toolchain", "command", "cmake", "python")
            if getattr(self, name) != getattr(last, name)
        ]
        parts += [f"the variable {name}" for name in differing(self.env, last.env)]
        return listed(parts + differing(self.files, last.files))


def recipe_of(variant: Variant, identity: str, python: str, source: Source) -> Recipe:
    patterns = [glob.removeprefix("./").rstrip("/").replace("**/", "*") for glob in variant.inputs] or ["*"]
    return Recipe(
        toolchain=identity,
        command=variant.build,
        cmake=variant.cmake,
        env=variant.env,
        python=python,
        files={name: digest for name, digest in source.files.items() if any(matches(name, p) for p in patterns)},
    )


def why_not_to_store(recipe: Recipe, root: Path, seen_root: str, build: Path, began: float) -> str | None:
    """`seen_root` is the root as the compiler saw it. A stale binary would be a false pass, so doubt stores nothing."""
    if not recipe.files:
        return "its `inputs` match no file"
    if not any(build.iterdir()):
        return "it left nothing in the build folder"
    present = list(walk(root))
    if written := [name for name in without_results(root, present) if _changed_since(root / name, began)]:
        return f"files outside the build folder changed while it ran: {listed(written)}"
    unlisted = set(present).intersection(_dependencies(root, seen_root, build)) - recipe.files.keys()
    return f"it reads files that are not among its inputs: {listed(sorted(unlisted))}" if unlisted else None


def _changed_since(path: Path, moment: float) -> bool:
    try:
        return path.lstat().st_ctime > moment
    except FileNotFoundError:
        return True


def _dependencies(root: Path, seen_root: str, build: Path) -> Iterator[str]:
    """Each path from the root that a word of the compiler's or CMake's own records could mean."""
    for record in build.rglob("*"):
        if record.suffix == ".d" and record.is_file():
            words = re.findall(r"(?:\\ |[^\s\\])+", os.fsdecode(record.read_bytes()))
            paths = [word.replace("\\ ", " ") for word in words]
        elif record.name == ".ninja_deps":
            paths = [
                os.fsdecode(path)
                for path in re.findall(re.escape(os.fsencode(seen_root)) + rb"/[^\0]+", record.read_bytes())
            ]
            # A path that needs no padding runs straight into its four-byte checksum.
            paths = [cut for path in paths for cut in (path, *(path[:-n] for n in range(1, 9)))]
        elif record.name == "Makefile.cmake":
            paths = re.findall(r'"(/[^"]+)"', os.fsdecode(record.read_bytes()))
        else:
            continue
        for path in paths:
            # A relative path is from wherever the compiler ran: the root, or the record's own folder.
            for start in (seen_root, os.path.join(seen_root, record.parent.relative_to(root))):  # noqa: PTH118
                yield os.path.relpath(os.path.join(start, path), seen_root)  # noqa: PTH118


def names_its_location(build: Path, seen_build: str) -> bool:
    """A run path or a generated script that points at this build folder would lead another checkout back here."""
    for path in build.rglob("*"):
        if path.is_symlink():
            if path.readlink().is_absolute():
                return True
        elif path.suffix != ".d" and path.is_file() and path.stat().st_size:
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                script = content.find(b"\0", 0, 4096) < 0
                # Binaries name their sources for line information, which is harmless. A script would use them.
                wanted = seen_build.rpartition("/.gpugate/")[0] if script else seen_build
                if content.find(os.fsencode(wanted)) >= 0:
                    return True
    return False
