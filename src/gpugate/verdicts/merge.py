"""Several result folders give one verdict for each gate, in whatever order they come."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from gpugate.model.errors import UsageError
from gpugate.model.evidence import Evidence, Obstacle
from gpugate.model.names import listed
from gpugate.model.plan import Gate, Run, Variant
from gpugate.model.status import GateStatus
from gpugate.model.words import Cause, Verdict
from gpugate.verdicts.findings import fold
from gpugate.verdicts.judge import short

Judge = Callable[[Evidence, bool], GateStatus]
"""Judges evidence for one gate, as a part or as the whole."""

OF_THE_WHOLE = (Cause.NO_TESTS, Cause.ALL_SKIPPED, Cause.NO_KERNEL, Cause.NO_CUDA_CALL)


class Folder(msgspec.Struct, frozen=True):
    name: str
    run: Run
    evidence: dict[str, Evidence]  # for every gate that the run selected


def check_mergeable(folders: Sequence[Folder]) -> None:
    first, *others = folders
    for other in others:
        files = differing(first.run.source.files, other.run.source.files)
        gates = differing(definitions(first.run.plan.gates), definitions(other.run.plan.gates))
        what = [f"{kind} {listed(names)}" for kind, names in (("the files", files), ("the gates", gates)) if names]
        if what:
            raise UsageError(f"{first.name} and {other.name} cannot be merged: they differ in {' and in '.join(what)}")


def differing(one: dict[str, str], other: dict[str, str]) -> list[str]:
    return sorted(name for name in one.keys() | other.keys() if one.get(name) != other.get(name))


def definitions(gates: Sequence[Gate]) -> dict[str, str]:
    """What each gate checks, without what may differ from one machine to the next."""

    def portable(variant: Variant) -> Variant:
        return replace(variant, toolchains=(), python=None)

    def definition(gate: Gate) -> Gate:
        benchmark = gate.benchmark and replace(gate.benchmark, baseline=portable(gate.benchmark.baseline))
        return replace(gate, variant=portable(gate.variant), benchmark=benchmark)

    return {gate.id: msgspec.json.encode(definition(gate), order="sorted").decode() for gate in gates}


def latest_attempts(folders: Sequence[Folder]) -> tuple[list[Folder], set[str]]:
    """Drop what a re-run of the same CI job replaces. Also gives the gates that were run again."""
    attempts = Counter((folder.run.job, folder.run.attempt) for folder in folders)

    def replaced(run: Run) -> bool:
        # Legs of a matrix can share a job's name. A re-run of fewer legs cannot say which ones it stands for.
        legs = attempts[run.job, run.attempt]
        return bool(run.job) and any(j == run.job and a > run.attempt and n >= legs for (j, a), n in attempts.items())

    kept = sorted((folder for folder in folders if not replaced(folder.run)), key=lambda folder: folder.run.id)
    return kept, {gate for folder in folders if replaced(folder.run) for gate in folder.run.selected}


def merge(gate: Gate, folders: Sequence[Folder], judge: Judge) -> GateStatus:
    attempts = [folder.evidence[gate.id] for folder in folders if gate.id in folder.evidence]
    candidates = [judge(evidence, False) for evidence in attempts if not evidence.shard]
    lost = None
    for count in sorted({evidence.shard[1] for evidence in attempts if evidence.shard}):
        parts = defaultdict(list)
        for evidence in attempts:
            if evidence.shard and evidence.shard[1] == count:
                parts[evidence.shard[0]].append((judge(evidence, True), evidence))
        best = [max(parts[index], key=lambda part: _weight(part[0])) for index in sorted(parts)]
        if gone := [f"{index}/{count}" for index in range(1, count + 1) if index not in parts]:
            lost = Obstacle(Cause.NO_EVIDENCE, f"no results from shard {listed(gone)}")
            candidates += (status for status, _ in best if _stays(status))
        else:
            candidates.append(_whole(best, judge))
    chosen = max(candidates, key=_weight, default=None)
    if chosen is None or (lost and chosen.verdict is not Verdict.PASSED and not _stays(chosen)):
        expected = any(folder.run.shard or not folder.run.selected for folder in folders)
        absent = Obstacle(Cause.NO_EVIDENCE if expected else Cause.NOT_SELECTED, "no run selected this gate")
        return short(GateStatus(id=gate.id, verdict=Verdict.DID_NOT_RUN), Verdict.DID_NOT_RUN, lost or absent)
    failed = [status for status in candidates if status.verdict is Verdict.FAILED]
    return replace(chosen, findings=fold([f for s in failed for f in s.findings])) if len(failed) > 1 else chosen


def _whole(shards: list[tuple[GateStatus, Evidence]], judge: Judge) -> GateStatus:
    whole = judge(_joined([evidence for _, evidence in shards]), False)
    if whole.verdict is not Verdict.FAILED:
        # A shard may hold no test or no kernel, since the whole answers for that. Its other troubles stand.
        troubled = [status for status, _ in shards if status.cause and status.cause not in OF_THE_WHOLE]
        of_the_run = [status for status in troubled if status.cause and not status.cause.of_machine]
        if of_the_run or (troubled and whole.verdict is Verdict.PASSED):
            whole = max(of_the_run or troubled, key=_weight)
    return replace(whole, provenance=tuple(dict.fromkeys(place for s, _ in shards for place in s.provenance)))


def _stays(status: GateStatus) -> bool:
    """No other run makes up for this. Evidence that was lost might have been a failure, so that stays too."""
    return status.verdict is Verdict.FAILED or status.cause in (Cause.TIMEOUT, Cause.NO_EVIDENCE)


def _weight(status: GateStatus) -> tuple[int, ...]:
    # Among unrun gates the attempt that got furthest speaks, and causes are listed in the order they are met.
    counts = status.cause not in (None, Cause.WRONG_TOOLCHAIN)
    return (
        status.verdict is Verdict.FAILED,
        status.cause is Cause.NO_EVIDENCE,
        _stays(status),
        status.verdict is Verdict.PASSED,
        status.verdict is Verdict.INCOMPLETE,
        list(Cause).index(status.cause) if status.cause and counts else -1,
    )


def _joined(parts: list[Evidence]) -> Evidence:
    """The shards of one gate as if one machine had run them all."""
    obstacles = [part.obstacle for part in parts if part.obstacle]
    return replace(
        parts[0],
        seconds=max(part.seconds for part in parts),
        obstacle=min(obstacles, key=lambda obstacle: obstacle.cause.of_machine, default=None),
        canaries=tuple(canary for part in parts for canary in part.canaries),
        witnessed=all(part.witnessed for part in parts),
        processes=tuple(process for part in parts for process in part.processes),
        collected=tuple(dict.fromkeys(test for part in parts for test in part.collected)),
        elsewhere=(),
        left_out={test: reason for part in parts for test, reason in part.left_out.items()},
        kernels_left_out=_left_out_by_all(parts),
        plain_launchers={test: itself for part in parts for test, itself in part.plain_launchers.items()},
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
    )


def _left_out_by_all(parts: list[Evidence]) -> dict[str, str]:
    checked = {
        name
        for part in parts
        for process in part.processes
        for name in process.activity.kernels
        if name not in part.kernels_left_out
    }
    return {name: why for part in parts for name, why in part.kernels_left_out.items() if name not in checked}
