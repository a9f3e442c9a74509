"""A result folder on disk.

A ledger lists each file before gpugate writes it, and nothing else is ever deleted or overwritten. Folders may come
from a stranger's job, so no path or link in one is followed out of it.
"""

import fcntl
import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from threading import Lock
from typing import TypeVar

import msgspec

from gpugate.config.gates import MAX_GATES
from gpugate.model.errors import UsageError
from gpugate.model.evidence import Evidence, Obstacle
from gpugate.model.plan import Run
from gpugate.model.words import FORMAT, Cause
from gpugate.reports import REPORTS
from gpugate.verdicts.merge import Folder

DEFAULT, LEDGER, PLAN, GATES, EVIDENCE = "gate-results", "gpugate-files.txt", "plan.json", "gates", "evidence.json"
MAX_FILE = 256 << 20
MAX_SHARDS = 1000
MAX_DEPTH = 32  # of the search for result folders

_HEADING = b"# gpugate wrote the files listed here, and may replace them.\n"
_GATE_ID = re.compile(r"\w[\w.+-]{0,99}(/\w[\w.+-]{0,99}){1,2}")

T = TypeVar("T")


class Versioned(msgspec.Struct):
    format: int


class Sealed(Versioned):
    """A record with its checksum, so that damage which leaves valid JSON still shows."""

    sha256: str
    record: msgspec.Raw


def _inside(folder: Path, name: str) -> Path | None:
    """The path, if it leads straight down from the folder, through no link."""
    path = f"{folder.resolve()}/{name}"
    return Path(path) if "\0" not in name and os.path.realpath(path) == path else None


def _parent(folder: Path, name: str) -> Path | None:
    return _inside(folder, name.rpartition("/")[0]) if "/" in name else folder


def _draft(path: Path) -> Path:
    return path.with_name(f".{path.name}.gpugate-draft")


def _open(folder: Path, name: str) -> BufferedReader:
    path = _inside(folder, name)
    if path is None or not path.is_file():
        raise ValueError("it is missing, or is no plain file in the folder")
    if path.stat().st_size > MAX_FILE:
        raise ValueError(f"it is larger than the limit of {MAX_FILE >> 20} MiB")
    return path.open("rb")


def ledger_of(folder: Path) -> set[str]:
    """Only names that gpugate could have written count, and no line that was cut short."""
    with suppress(ValueError, OSError), _open(folder, LEDGER) as ledger:
        if ledger.read(len(_HEADING)) == _HEADING:
            names = ledger.read().decode(errors="replace").split("\n")[:-1]
            return {name for name in names if name in (PLAN, *REPORTS) or name.startswith(f"{GATES}/")}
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
            parent, path = _parent(self.folder, name) if name in self._ours else None, self.folder / name
            if parent and (os.path.islink(path) or not os.path.isdir(path)):  # noqa: PTH112, PTH114 (never raise)
                for each in filter(os.path.lexists, (path, _draft(path))):
                    each.unlink()
                with suppress(OSError):
                    os.removedirs(parent)  # stops at the folder itself, which holds the ledger

    def clear(self) -> None:
        # The reports go first, then the plan, so that a kill half-way leaves nothing that reads as green.
        self.remove(sorted(self._ours, key=lambda name: ("/" in name, name == PLAN)))
        os.ftruncate(self._ledger, len(_HEADING))
        self._ours = set()

    def write(self, name: str, content: bytes) -> None:
        parent, path = _parent(self.folder, name), self.folder / name
        if parent is None:
            raise UsageError(f"{path} leads through a link; choose another --results folder")
        with self._lock:
            self.check_free([name])
            try:
                parent.mkdir(parents=True, exist_ok=True)
            except (FileExistsError, NotADirectoryError):
                raise UsageError(f"a file is in the way of {path}; choose another --results folder") from None
            if name not in self._ours:
                _append(self._ledger, f"{name}\n".encode())
                self._ours.add(name)
        draft = _draft(path)
        try:
            draft.unlink(missing_ok=True)
            draft.write_bytes(content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def write_plan(self, run: Run) -> None:
        self.write(PLAN, seal(run))

    def write_evidence(self, evidence: Evidence, logs: Iterable[tuple[str, bytes]]) -> None:
        digests = {}
        for name, content in logs:
            self.write(f"{GATES}/{evidence.gate}/{name}", content)
            digests[name] = hashlib.sha256(content).hexdigest()
        self.write(f"{GATES}/{evidence.gate}/{EVIDENCE}", seal(msgspec.structs.replace(evidence, files=digests)))


def _append(ledger: int, line: bytes) -> None:
    """All of it or nothing, even on a full disk."""
    size = os.fstat(ledger).st_size
    try:
        while line:
            line = line[os.write(ledger, line) :]
    except OSError:
        os.ftruncate(ledger, size)
        raise


@contextmanager
def writing(folder: Path) -> Iterator[Results]:
    path = folder / LEDGER
    try:
        folder.mkdir(parents=True, exist_ok=True)
        ledger = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)
    except OSError as error:
        raise UsageError(f"cannot write results to {folder}: {error.strerror}") from None
    try:
        _claim(ledger, path)
        try:
            yield Results(folder, ledger)
        finally:
            if os.fstat(ledger).st_size == len(_HEADING):
                path.unlink(missing_ok=True)
    finally:
        os.close(ledger)


def _claim(ledger: int, path: Path) -> None:
    """Lock the ledger, and leave it with its heading and whole lines."""
    busy = UsageError(f"another gpugate is writing to {path.parent}; wait, or choose another --results")
    try:
        fcntl.flock(ledger, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise busy from None
    facts = os.fstat(ledger)
    if not facts.st_nlink:  # its last holder has just removed it
        raise busy
    plain = stat.S_ISREG(facts.st_mode) and facts.st_size <= MAX_FILE
    content = os.pread(ledger, facts.st_size, 0) if plain else b"?"
    if not _HEADING.startswith(content[: len(_HEADING)]):
        raise UsageError(f"{path} is not gpugate's to overwrite; choose another --results folder")
    os.ftruncate(ledger, content.rfind(b"\n") + 1)
    if len(content) < len(_HEADING):
        _append(ledger, _HEADING)


def seal(record: object) -> bytes:
    content = msgspec.json.encode(record)
    return msgspec.json.encode(Sealed(FORMAT, hashlib.sha256(content).hexdigest(), msgspec.Raw(content)))


def _unseal(folder: Path, name: str, kind: type[T]) -> T:
    with _open(folder, name) as file:
        content = file.read()
    try:
        if (version := msgspec.json.decode(content, type=Versioned).format) != FORMAT:
            raise ValueError(f"it is in format {version}, and this gpugate reads format {FORMAT}")
        sealed = msgspec.json.decode(content, type=Sealed)
        if hashlib.sha256(sealed.record).hexdigest() != sealed.sha256:
            raise ValueError("its checksum is wrong")
        return msgspec.json.decode(sealed.record, type=kind)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _holds_a_run(folder: Path) -> bool:
    """Any trace counts, or a run that lost its plan would drop out of a merge unnoticed."""
    return os.path.lexists(folder / PLAN) or os.path.lexists(folder / GATES) or PLAN in ledger_of(folder)


def find_folders(folder: Path, depth: int = 0) -> list[Path]:
    """The folder itself, or the result folders in it."""
    if _holds_a_run(folder):
        return [folder]
    if depth > MAX_DEPTH:
        raise UsageError(f"{folder} lies deeper than the limit of {MAX_DEPTH} folders")
    found: list[Path] = []
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if not path.is_symlink():
            found += find_folders(path, depth + 1) if path.is_dir() else ()
        elif _holds_a_run(path):
            raise UsageError(f"{path} is a link, which is not followed; name the folder itself")
    return found


def read_folder(folder: Path) -> Folder:
    try:
        run = _unseal(folder, PLAN, Run)
        _check_plan(run)
    except (ValueError, OSError) as error:
        raise UsageError(f"{folder / PLAN} cannot be used: {error}") from None
    return Folder(str(folder), run, {gate: _read_evidence(folder, run, gate) for gate in dict.fromkeys(run.selected)})


def _check_plan(run: Run) -> None:
    ids = {gate.id for gate in run.plan.gates}
    if not 0 < len(run.plan.gates) <= MAX_GATES:
        raise ValueError(f"it plans {len(run.plan.gates)} gates")
    if len(ids) < len(run.plan.gates) or not all(map(_GATE_ID.fullmatch, ids)):
        raise ValueError("a gate's id is malformed, or stands twice")
    if not ids.issuperset(run.selected):
        raise ValueError("it selects a gate that it does not plan")
    if run.shard and not 1 <= run.shard[0] <= run.shard[1] <= MAX_SHARDS:
        raise ValueError(f"its shard is not I/N with 1 <= I <= N <= {MAX_SHARDS}")


def _read_evidence(folder: Path, run: Run, gate: str) -> Evidence:
    evidence, name = Evidence(gate=gate, run=run.id), EVIDENCE
    try:
        found = _unseal(folder, f"{GATES}/{gate}/{name}", Evidence)
        if (found.gate, found.run) != (gate, run.id) or found.shard not in (None, run.shard):
            raise ValueError("it is of another gate, run or shard")
        evidence = found
        for name, digest in found.files.items():
            with _open(folder, f"{GATES}/{gate}/{name}") as log:
                if hashlib.file_digest(log, "sha256").hexdigest() != digest:
                    raise ValueError("its checksum is wrong")
    except (ValueError, OSError) as error:
        # What the record says still counts against the gate, but no longer for it.
        why = error.strerror if isinstance(error, OSError) else error
        lost = Obstacle(Cause.NO_EVIDENCE, f"{GATES}/{gate}/{name} cannot be used: {why}")
        return msgspec.structs.replace(evidence, obstacle=lost)
    return evidence
