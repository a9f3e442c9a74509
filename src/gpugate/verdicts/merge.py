"""Merges result folders into one verdict for each gate. Their order does not matter."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import groupby

import msgspec
from msgspec.structs import replace

from gpugate.model.enums import Cause, Verdict
from gpugate.model.errors import UsageError
from gpugate.model.evidence import Evidence
from gpugate.model.names import listed, portable
from gpugate.model.plan import Gate, Run, Variant
from gpugate.model.status import GateStatus
from gpugate.verdicts.coverage import Shortfall, unrun
from gpugate.verdicts.findings import fold
from gpugate.verdicts.judge import Ruling

Examine = Callable[[Evidence, bool], Ruling]
"""Judges one gate's evidence. The flag is true for a single shard, which may leave tests to the others."""

OF_THE_WHOLE = (Cause.NO_TESTS, Cause.ALL_SKIPPED, Cause.NO_KERNEL, Cause.NO_CUDA_CALL)
"""Causes that count only for all shards together: one shard may well have no test or no kernel."""

STAYS = (Cause.NO_EVIDENCE, Cause.TIMEOUT)
"""Causes that a pass in another run does not cancel. Lost evidence might have shown a failure."""


class Folder(msgspec.Struct, frozen=True):
    name: str
    run: Run
    evidence: Mapping[str, Evidence]  # for every gate that the run selected


def check_mergeable(folders: Sequence[Folder]) -> None:
    first, *others = folders
    for other in others:
        files = differing(first.run.source.files, other.run.source.files)
        gates = differing(definitions(first.run.plan.gates), definitions(other.run.plan.gates))
        if what := differences(files=files, gates=gates):
            raise UsageError(f"{first.name} and {other.name} cannot be merged: they differ in {what}")


def differences(**kinds: list[str]) -> str:
    return " and in ".join(f"the {kind} {listed(names)}" for kind, names in kinds.items() if names)


def differing(one: Mapping[str, object], other: Mapping[str, object]) -> list[str]:
    return sorted(name for name in one.keys() | other.keys() if one.get(name) != other.get(name))


def definitions(gates: Sequence[Gate]) -> dict[str, Gate]:
    """The gates without their toolchains and interpreters, which may differ between machines."""

    def portable(variant: Variant) -> Variant:
        return replace(variant, toolchains=(), python=None)

    def definition(gate: Gate) -> Gate:
        benchmark = gate.benchmark and replace(gate.benchmark, baseline=portable(gate.benchmark.baseline))
        return replace(gate, variant=portable(gate.variant), benchmark=benchmark)

    return {gate.id: definition(gate) for gate in gates}


def latest_attempts(folders: Sequence[Folder]) -> tuple[list[Folder], set[str]]:
    """The folders that no re-run of their CI job replaces, and the gates that were run again."""
    legs: dict[tuple[str | None, int], set[str]] = defaultdict(set)
    for folder in folders:
        legs[folder.run.job, folder.run.attempt].add(folder.run.id)

    def replaced(run: Run) -> bool:
        # Legs of a matrix can share a job's name. If only some were re-run, which ones is unknown.
        later = (runs for (job, attempt), runs in legs.items() if job == run.job and attempt > run.attempt)
        return bool(run.job) and any(len(runs) >= len(legs[run.job, run.attempt]) for runs in later)

    kept = sorted((folder for folder in folders if not replaced(folder.run)), key=lambda f: (f.run.id, f.name))
    return kept, {gate for folder in folders if replaced(folder.run) for gate in folder.run.selected}


def merge(gate: Gate, folders: Sequence[Folder], examine: Examine) -> Ruling:
    rulings: list[Ruling] = []
    shards: dict[int, dict[int, Ruling]] = defaultdict(dict)  # by the number of shards, then by index
    joined: dict[int, Evidence] = {}
    # Every shard's evidence lists the whole suite, so only one shard is held at a time.
    for (index, count), same in groupby(sorted(folders, key=_shard), _shard):
        attempts = _attempts(gate, same)
        rulings += (examine(evidence, False) for evidence in attempts if not evidence.shard)
        if parts := [evidence for evidence in attempts if evidence.shard]:
            shards[count][index], best = _of_one_shard(parts, examine)
            joined[count] = _joined([joined[count], best]) if count in joined else best
    lost = []
    for count, own in sorted(shards.items()):
        if gone := [f"{index}/{count}" for index in range(1, count + 1) if index not in own]:
            lost.append(unrun(Cause.NO_EVIDENCE, f"no results from shard {listed(gone)}"))
            rulings += (ruling for ruling in own.values() if not _passed(ruling))
        else:
            rulings.append(_whole(examine(joined[count], False), own.values()))
    if not rulings:
        expected = any(folder.run.shard or not folder.run.selected for folder in folders)
        absent = unrun(Cause.NO_EVIDENCE if expected else Cause.NOT_SELECTED, "no run selected this gate")
        return Ruling(GateStatus(id=gate.id, verdict=Verdict.PASSED), tuple(lost or [absent]))
    ruling = _together(rulings)
    if ruling.failed or any(map(_passed, rulings)):
        return ruling
    return Ruling(ruling.found, _ordered((*ruling.shortfalls, *lost)))


def _shard(folder: Folder) -> tuple[int, int]:
    return folder.run.shard or (0, 0)


def _attempts(gate: Gate, folders: Iterable[Folder]) -> list[Evidence]:
    """The gate's evidence in each folder. Copies of a folder count once."""
    attempts: list[Evidence] = []
    for folder in folders:
        if (evidence := folder.evidence.get(gate.id)) and evidence not in attempts:
            attempts.append(evidence)
    return attempts


def _passed(ruling: Ruling) -> bool:
    return not (ruling.failed or ruling.shortfalls)


def _together(rulings: Sequence[Ruling]) -> Ruling:
    """Combines attempts at the same work. A failure wins, then a pass. With neither, the shortfalls add up."""
    lead, *others = ranked = sorted(rulings, key=_weight, reverse=True)
    lead = replace(lead, found=replace(lead.found, known=fold([f for each in ranked for f in each.found.known])))
    if lead.failed:
        return Ruling(replace(lead.found, findings=fold([f for each in ranked for f in each.found.findings])))
    if any(map(_passed, rulings)):
        return Ruling(lead.found, _ordered(s for each in ranked for s in each.shortfalls if s.cause in STAYS))
    # The lead attempt got furthest, so the machines and toolchains of the others do not matter.
    theirs = (s for each in others for s in each.shortfalls if s.cause is not Cause.WRONG_TOOLCHAIN)
    return Ruling(lead.found, _ordered((*lead.shortfalls, *(s for s in theirs if not s.cause.of_machine))))


def _weight(ruling: Ruling) -> tuple[int, ...]:
    # The attempt that got furthest ranks highest. `Cause` lists the causes in the order in which a run meets them.
    causes, status = {each.cause for each in ruling.shortfalls}, ruling.status()
    return (
        ruling.failed,
        *(cause in causes for cause in STAYS),
        not causes,
        Cause.WRONG_TOOLCHAIN not in causes,
        status.verdict is Verdict.INCOMPLETE,
        list(Cause).index(status.cause) if status.cause else 0,
    )


def _ordered(shortfalls: Iterable[Shortfall]) -> tuple[Shortfall, ...]:
    return tuple(sorted(shortfalls, key=lambda each: (each.cause not in STAYS, each.cause.of_machine)))


def _of_one_shard(attempts: Sequence[Evidence], examine: Examine) -> tuple[Ruling, Evidence]:
    """The ruling on this shard alone, and its best attempt, to be joined with the other shards."""
    rulings = [examine(evidence, True) for evidence in attempts]
    own = [Ruling(r.found, tuple(s for s in r.shortfalls if s.cause not in OF_THE_WHOLE)) for r in rulings]
    best = max(range(len(attempts)), key=lambda index: (_weight(own[index]), _weight(rulings[index])))
    return _together(own), attempts[best]


def _whole(whole: Ruling, shards: Collection[Ruling]) -> Ruling:
    found = replace(whole.found, provenance=tuple(dict.fromkeys(p for r in shards for p in r.found.provenance)))
    troubles = (each for ruling in shards for each in ruling.shortfalls)
    return Ruling(found) if whole.failed else Ruling(found, _ordered((*whole.shortfalls, *troubles)))


def _joined(parts: Sequence[Evidence]) -> Evidence:
    """The shards of one gate as if one machine had run them all."""
    ran = [part for part in parts if part.processes or part.reused] or parts
    return replace(
        ran[0],
        seconds=max(part.seconds for part in parts),
        obstacle=next((part.obstacle for part in parts if part.obstacle), None),
        canaries=tuple(canary for part in parts for canary in part.canaries),
        witnessed=all(part.witnessed for part in ran),
        processes=tuple(process for part in parts for process in part.processes),
        collected=tuple(dict.fromkeys(test for part in parts for test in part.collected)),
        left_out={test: reason for part in parts for test, reason in part.left_out.items()},
        kernels_left_out=_left_out_by_all(parts),
        nothing_to_check=next((part.nothing_to_check for part in parts if part.nothing_to_check), ""),
        fewer_launches={test: counts for part in parts for test, counts in part.fewer_launches.items()},
        reused=tuple(test for part in parts for test in part.reused),
        carried=tuple(each for part in parts for each in part.carried),
        superseded=tuple(process for part in parts for process in part.superseded),
        plain_skipped_cases={test: cases for part in parts for test, cases in part.plain_skipped_cases.items()},
        plain_launchers={test: itself for part in parts for test, itself in part.plain_launchers.items()},
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
    )


def _left_out_by_all(parts: Sequence[Evidence]) -> dict[str, str]:
    """The kernels that were left out, unless some shard checked them."""
    checked = {
        portable(name)
        for part in parts
        for process in part.processes
        for name in process.activity.kernels
        if name not in part.kernels_left_out
    }
    return {name: why for part in parts for name, why in part.kernels_left_out.items() if portable(name) not in checked}
