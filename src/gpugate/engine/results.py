"""A result folder on disk.

A ledger lists each file before gpugate writes it, and nothing else is ever deleted or overwritten. Folders may come
from a stranger's job, so no path or link in one is followed out of it.
"""

import fcntl
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import TypeVar

import msgspec

from gpugate.model.errors import UsageError
from gpugate.model.evidence import Evidence, Obstacle
from gpugate.model.plan import Run
from gpugate.model.words import FORMAT, Cause
from gpugate.verdicts.merge import Folder

DEFAULT, LEDGER, PLAN, GATES, EVIDENCE = "gate-results", "gpugate-files.txt", "plan.json", "gates", "evidence.json"
MAX_RECORD = 256 << 20

T = TypeVar("T")


class Sealed(msgspec.Struct):
    """A record with its checksum, so that damage which leaves valid JSON still shows."""

    format: int
    sha256: str
    record: msgspec.Raw


def _inside(folder: Path, name: str) -> Path | None:
    path = folder.resolve() / name
    return (
        path
        if "\0" not in name and os.path.realpath(path) == str(path) and path.is_relative_to(folder.resolve())
        else None
    )


def _regular(folder: Path, name: str) -> Path:
    path = _inside(folder, name)
    if path is None or not path.is_file():
        raise ValueError("it is missing")
    return path


def _read(folder: Path, name: str) -> bytes:
    path = _regular(folder, name)
    if path.stat().st_size > MAX_RECORD:
        raise ValueError(f"it is larger than the limit of {MAX_RECORD >> 20} MiB")
    return path.read_bytes()


def ledger_of(folder: Path) -> set[str]:
    try:
        return set(_read(folder, LEDGER).decode(errors="replace").splitlines())
    except ValueError:
        return set()


class Results:
    """Write access to a folder, held by one process at a time."""

    def __init__(self, folder: Path, ledger: int) -> None:
        self.folder = folder
        self._ledger, self._ours, self._lock = ledger, ledger_of(folder), Lock()

    def check_free(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._ours and os.path.lexists(self.folder / name):
                raise UsageError(f"{self.folder / name} is not gpugate's to overwrite; choose another --results folder")

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            parent = _inside(self.folder, str(Path(name).parent)) if name in self._ours and name else None
            if parent and not (parent / Path(name).name).is_dir():
                (parent / Path(name).name).unlink(missing_ok=True)
                (parent / f"{Path(name).name}.partial").unlink(missing_ok=True)
                with suppress(OSError):
                    os.removedirs(parent)  # stops at the folder itself, which holds the ledger

    def clear(self) -> None:
        # The reports go first, then the plan, so that a kill half-way leaves nothing that reads as green.
        self.remove(sorted(self._ours, key=lambda name: ("/" in name, name == PLAN)))
        os.ftruncate(self._ledger, 0)
        self._ours = set()

    def write(self, name: str, content: bytes) -> None:
        with self._lock:
            self.check_free([name])
            if name not in self._ours:
                os.write(self._ledger, f"{name}\n".encode())
                self._ours.add(name)
        parent = _inside(self.folder, str(Path(name).parent))
        if parent is None:
            raise UsageError(f"{self.folder / name} leads out of the result folder")
        parent.mkdir(parents=True, exist_ok=True)
        partial = parent / f"{Path(name).name}.partial"
        partial.unlink(missing_ok=True)
        partial.write_bytes(content)
        partial.replace(parent / Path(name).name)

    def write_plan(self, run: Run) -> None:
        self.write(PLAN, _seal(run))

    def write_evidence(self, evidence: Evidence, logs: Iterable[tuple[str, bytes]]) -> None:
        digests = {}
        for name, content in logs:
            self.write(f"{GATES}/{evidence.gate}/{name}", content)
            digests[name] = hashlib.sha256(content).hexdigest()
        self.write(f"{GATES}/{evidence.gate}/{EVIDENCE}", _seal(msgspec.structs.replace(evidence, files=digests)))


@contextmanager
def writing(folder: Path) -> Iterator[Results]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        ledger = os.open(folder / LEDGER, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)
    except OSError as error:
        raise UsageError(f"cannot write results to {folder}: {error.strerror}") from None
    try:
        try:
            fcntl.flock(ledger, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another gpugate is writing to {folder}; wait, or choose another --results") from None
        yield Results(folder, ledger)
    finally:
        if not os.fstat(ledger).st_size:
            (folder / LEDGER).unlink(missing_ok=True)
        os.close(ledger)


def _seal(record: object) -> bytes:
    content = msgspec.json.encode(record)
    return msgspec.json.encode(Sealed(FORMAT, hashlib.sha256(content).hexdigest(), msgspec.Raw(content)))


def _unseal(folder: Path, name: str, kind: type[T]) -> T:
    try:
        sealed = msgspec.json.decode(_read(folder, name), type=Sealed)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if sealed.format != FORMAT:
        raise ValueError(f"it is in format {sealed.format}, and this gpugate reads format {FORMAT}")
    if hashlib.sha256(sealed.record).hexdigest() != sealed.sha256:
        raise ValueError("its checksum is wrong")
    return msgspec.json.decode(sealed.record, type=kind)


def find_folders(folder: Path) -> list[Path]:
    """The folder itself, or the result folders in it."""
    if (folder / PLAN).exists() or (folder / GATES).exists():
        return [folder]
    inner = [path for path in sorted(folder.glob("*/")) if path.is_dir() and not path.is_symlink()]
    return [found for path in inner for found in find_folders(path)]


def read_folder(folder: Path) -> Folder:
    try:
        run = _unseal(folder, PLAN, Run)
    except ValueError as error:
        raise UsageError(f"{folder / PLAN} cannot be used: {error}") from None
    if not run.plan.gates:
        raise UsageError(f"{folder / PLAN} plans no gate")
    return Folder(str(folder), run, {gate: _read_evidence(folder, run, gate) for gate in run.selected})


def _read_evidence(folder: Path, run: Run, gate: str) -> Evidence:
    evidence, name = Evidence(gate=gate, run=run.id), EVIDENCE
    try:
        found = _unseal(folder, f"{GATES}/{gate}/{name}", Evidence)
        if (found.gate, found.run) != (gate, run.id):
            raise ValueError("it is of another gate or run")
        evidence = found
        for name, digest in found.files.items():
            with _regular(folder, f"{GATES}/{gate}/{name}").open("rb") as log:
                if hashlib.file_digest(log, "sha256").hexdigest() != digest:
                    raise ValueError("its checksum is wrong")
    except (ValueError, OSError) as error:
        # What the record says still counts against the gate, but no longer for it.
        lost = Obstacle(Cause.NO_EVIDENCE, f"{GATES}/{gate}/{name} cannot be used: {error}")
        return msgspec.structs.replace(evidence, obstacle=lost)
    return evidence
