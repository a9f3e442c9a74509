"""Judges result folders, and writes the reports."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from gpugate.checks.binaries import demangle
from gpugate.config import loading
from gpugate.model.enums import Cause
from gpugate.model.errors import UsageError
from gpugate.model.evidence import Evidence, Obstacle
from gpugate.model.plan import Plan, Run, Source
from gpugate.model.status import GateStatus, Status
from gpugate.project import source, workspace
from gpugate.reports import REPORT_FILES, REPORTS, comparison, coverage
from gpugate.store import reader
from gpugate.store.writer import Writer, writing
from gpugate.verdicts.merge import Folder, check_mergeable, differences, differing
from gpugate.verdicts.policy import Terms, assess


def judge_folders(folders: Sequence[Path], out: Path | None, config: Path | None, judging: workspace.Judging) -> Status:
    here = workspace.load(config) if config or loading.find(Path.cwd()) else None
    root = here.root if here else Path.cwd()
    given = folders or [out or root / reader.DEFAULT]
    paths = find_results(given)
    in_place = len(given) == 1 and given[0].resolve() in paths
    with writing(out or (given[0] if in_place else root / reader.DEFAULT)) as writer:
        writer.check_free(REPORTS)
        writer.remove(REPORT_FILES)  # so that no old report is left if this command is refused or killed
        read = reader.open_folders(paths)
        check_mergeable(read)
        warnings = []
        if here:
            now = source.describe(root, source.list_files(root), here.config_files)
            if changes := changes_since(read, here, now):
                warnings = [f"These results are not of the project as it is now: they differ in {changes}."]
                if not folders:  # with no folder named, the user asks about the project as it is now
                    read = [_unproven(here.plan, now, f"the project has changed since the run, in {changes}")]
                    warnings = [f"The results are out of date. `gpugate status {given[0]}` judges them as they are."]
        terms = _terms(read, here, judging)
        return write_reports(writer, assess(read, replace(terms, warnings=(*terms.warnings, *warnings))))


def find_results(given: Sequence[Path]) -> list[Path]:
    found = [reader.find_folders(folder) for folder in given]
    for folder, inside in zip(given, found, strict=True):
        if not inside:
            raise UsageError(f"{folder} holds no results; `gpugate run` writes them")
    return list(dict.fromkeys(path.resolve() for inside in found for path in inside))


def changes_since(folders: list[Folder], here: workspace.Workspace, now: Source) -> str:
    """How the project differs from the one that was run. Policies, waivers and suppressions do not count."""
    then, plan = folders[0].run.plan, here.plan
    return differences(
        files=source.changed_since(folders, now, here.root, here.config_files),
        gates=differing({gate.id: gate for gate in then.gates}, {gate.id: gate for gate in plan.gates}),
        toolchains=differing(then.toolchains, plan.toolchains),
    )


def _unproven(plan: Plan, now: Source, why: str) -> Folder:
    evidence = {
        gate.id: Evidence(gate=gate.id, run="", obstacle=Obstacle(Cause.NO_EVIDENCE, why)) for gate in plan.gates
    }
    return Folder("", Run(id="", started=0, plan=plan, source=now), evidence)


def _terms(folders: list[Folder], here: workspace.Workspace | None, judging: workspace.Judging) -> Terms:
    """The project's own rules hold if it has the same gates as the results. Else the stored rules do."""
    plan = folders[0].run.plan
    if here and {gate.id for gate in here.plan.gates} == {gate.id for gate in plan.gates}:
        plan = here.plan
    elif not judging.policy_from and any(folder.run.plan.rules != plan.rules for folder in folders):
        raise UsageError("these folders were written under different policies; run this in the project, whose own hold")
    root, config = (here.root, here.config_files[0]) if here else (Path.cwd(), None)
    return workspace.terms_of(judging, plan.rules, root, config, gates=plan.gates)


def write_reports(writer: Writer, status: Status) -> Status:
    status = readable(status)
    writer.remove(REPORT_FILES)  # so that a full disk cannot leave old reports among the new
    for name, render in REPORTS.items():
        writer.write(name, render(status))
    if status.coverage:
        writer.write(coverage.FILE, coverage.render(status.coverage))
    for gate in status.gates:
        for name, content in comparison.files(gate).items():
            writer.write(f"{reader.GATES}/{gate.id}/{name}", content)
    return status


def readable(status: Status) -> Status:
    """The status with its kernels' names demangled."""

    def gate(gate: GateStatus) -> GateStatus:
        kernels: Counter[str] = Counter()
        for name, launches in gate.kernels.items():
            kernels[demangle(name)] += launches
        left_out = {demangle(name): reason for name, reason in gate.kernels_left_out.items()}
        foreign = tuple(dict.fromkeys(map(demangle, gate.foreign_kernels)))
        return replace(gate, kernels=dict(kernels), kernels_left_out=left_out, foreign_kernels=foreign)

    idle = {variant: tuple(dict.fromkeys(map(demangle, names))) for variant, names in status.never_launched.items()}
    lines = status.coverage and replace(status.coverage, lineless=tuple(map(demangle, status.coverage.lineless)))
    return replace(status, gates=tuple(map(gate, status.gates)), never_launched=idle, coverage=lines)


def add_to_job_summary(status: Status) -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(path).open("ab") as summary:
            summary.write(REPORTS["summary.md"](status))
