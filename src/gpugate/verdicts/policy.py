"""Which verdicts a policy accepts, and the status of the whole plan."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from datetime import date, timedelta
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from gpugate.model.coverage import Changes
from gpugate.model.enums import Cause, ExitStatus, Kind, Verdict
from gpugate.model.errors import UsageError
from gpugate.model.evidence import Evidence
from gpugate.model.names import matches, portable, suggest
from gpugate.model.plan import Gate, Plan, Policy, Rules, Suppression, Waiver
from gpugate.model.reuse import day_of
from gpugate.model.status import GateStatus, Status
from gpugate.verdicts import lines
from gpugate.verdicts.baseline import Baseline
from gpugate.verdicts.coverage import incomplete, shortfalls, unrun
from gpugate.verdicts.judge import Ruling, examine
from gpugate.verdicts.merge import OF_THE_WHOLE, STAYS, Folder, check_mergeable, latest_attempts, merge
from gpugate.verdicts.narrowing import narrowed

NOTICE = timedelta(days=14)
OTHER_SHARDS = "Other shards hold the rest of this suite; `gpugate status` judges them together."
NO_LINES = "`reach_changed_lines` was not applied: it needs `--policy-from`, and an accesscheck gate that ran."


class Terms(Struct, frozen=True, kw_only=True):
    """Everything but the evidence that a status depends on."""

    rules: Rules
    today: date
    policy_name: str | None = None
    default_suppressions: tuple[Suppression, ...] = ()
    base: Plan | None = None
    base_ref: str | None = None
    changes: Changes | None = None  # since `base_ref`
    accept_narrowed: bool = False
    warnings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.policy_name is not None and self.policy_name not in self.rules.policies:
            where = f" at {self.base_ref}" if self.base_ref else ""
            raise UsageError(f"no policy `{self.policy_name}`{where}; {suggest(self.policy_name, self.rules.policies)}")

    @property
    def policy(self) -> Policy:
        return Policy() if self.policy_name is None else self.rules.policies[self.policy_name]

    @property
    def suppressions(self) -> tuple[Suppression, ...]:
        return self.rules.suppressions + self.default_suppressions


class _Kernels(Struct):
    """The kernels that each variant built and launched."""

    built: dict[str, set[str]] = {}
    launched: dict[str, set[str]] = {}

    def add(self, evidence: Evidence) -> None:
        variant = evidence.gate.partition("/")[0]
        self.built.setdefault(variant, set()).update(evidence.built_kernels)
        if evidence.witnessed and evidence.processes:
            self.launched.setdefault(variant, set()).update(k for p in evidence.processes for k in p.activity.kernels)

    def never_launched(self) -> dict[str, tuple[str, ...]]:
        return {variant: idle for variant in sorted(self.launched) if (idle := self._idle(variant))}

    def _idle(self, variant: str) -> tuple[str, ...]:
        """Each shard may have made its own build."""
        built = {portable(name): name for name in sorted(self.built[variant])}
        return tuple(sorted(built[name] for name in built.keys() - map(portable, self.launched[variant])))


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest() if text else ""


def assess(folders: Sequence[Folder], terms: Terms, baseline: Baseline | None = None) -> Status:
    """Judge the whole plan. Pass a `baseline` to learn what the gates showed of it."""
    baseline = baseline or Baseline(terms.rules.known)
    check_mergeable(folders)
    folders, rerun = latest_attempts(folders)
    kernels, followed = _Kernels(), lines.Lines()

    def examine_once(gate: Gate, evidence: Evidence, part: bool) -> Ruling:
        kernels.add(evidence)  # here, to avoid reading the evidence from disk twice
        followed.add(evidence)
        ruling = _examine_under(terms, baseline, gate, evidence, part)
        if not part and _ran_in_full(gate, evidence, ruling):
            baseline.ran_in_full(gate.id, evidence)
        return ruling

    merged = (merge(gate, folders, partial(examine_once, gate)) for gate in folders[0].run.plan.gates)
    rulings = [Ruling(replace(each.found, rerun=each.found.id in rerun), each.shortfalls) for each in merged]
    coverage = followed.report(terms.changes)
    if coverage and terms.policy.reach_changed_lines:
        more = tuple(lines.shortfalls(coverage))
        rulings = [replace(r, shortfalls=r.shortfalls + more) if r.found.id in followed.gates else r for r in rulings]
    status = replace(_status(folders, rulings, terms), coverage=coverage)
    unmatched = [*baseline.warnings({gate.id for gate in folders[0].run.plan.gates})]
    if terms.policy.reach_changed_lines and not (coverage and terms.changes is not None):
        unmatched.append(NO_LINES)
    return replace(status, warnings=(*status.warnings, *unmatched), never_launched=kernels.never_launched())


def assess_part(folder: Folder, selected: Sequence[Gate], terms: Terms) -> Status:
    """Judge only the gates that one run selected."""
    baseline = Baseline(terms.rules.known)
    rulings = [_examine_under(terms, baseline, gate, folder.evidence[gate.id], True) for gate in selected]
    shared = {gate for gate, evidence in folder.evidence.items() if evidence.shard and evidence.elsewhere}
    return _status([folder], rulings, terms, shared)


def exit_status(status: Status) -> ExitStatus:
    if any(gate.verdict is Verdict.FAILED for gate in status.gates):
        return ExitStatus.FAILED
    return ExitStatus.OK if status.ok else ExitStatus.UNPROVEN


def _ran_in_full(gate: Gate, evidence: Evidence, ruling: Ruling) -> bool:
    """Whether the gate ran far enough to show that a known finding is gone. A failed test may have stopped early."""
    if not (gate.suite and ruling.failed):
        return not (ruling.failed or ruling.shortfalls)
    crashed = any(finding.kind is Kind.CRASH for finding in ruling.found.findings)
    troubled = any(process.troubled or process.complaint for process in evidence.processes)
    return not (crashed or troubled or any(shortfalls(gate, gate.suite, evidence, ruling.found.tests, False)))


def _examine_under(terms: Terms, baseline: Baseline, gate: Gate, evidence: Evidence, part: bool) -> Ruling:
    ruling = examine(gate, evidence, terms.suppressions, terms.today, part=part, baseline=baseline)
    if ruling.failed or not (evidence.processes or evidence.cached or evidence.reused):
        return ruling
    more = []
    used, allowed = evidence.provenance.toolchain, terms.policy.toolchains
    if allowed and used not in allowed:
        line = f"ran in `{used}`, where the policy asks for {' or '.join(f'`{name}`' for name in allowed)}"
        more.append(unrun(Cause.WRONG_TOOLCHAIN, line))
    if evidence.sanitizer_suppressions not in ("", text_digest(terms.rules.sanitizer_suppressions)):
        line = "ran with a sanitizer suppression file other than the one in force"
        more.append(incomplete(Cause.PLAN_NARROWED, line))
    if evidence.reused:
        days = (terms.today - day_of(min(test.checked_at for test in evidence.reused))).days
        if not terms.policy.reuse:
            more.append(incomplete(Cause.REUSE_REFUSED, "some results are reused, which the policy forbids"))
        elif (limit := terms.policy.max_reuse_days) and days > limit:
            more.append(incomplete(Cause.REUSE_REFUSED, f"a result is {days} days old, and the limit is {limit}"))
    first = [each for each in ruling.shortfalls if each.cause in STAYS or each.verdict is Verdict.DID_NOT_RUN]
    return Ruling(ruling.found, (*first, *more, *(each for each in ruling.shortfalls if each not in first)))


def _status(folders: Sequence[Folder], rulings: list[Ruling], terms: Terms, shared: Collection[str] = ()) -> Status:
    planned = {gate.id: gate for gate in folders[0].run.plan.gates}
    base = terms.base or Plan(gates=())
    loosened = {gate: ways for folder in folders for gate, ways in narrowed(base, folder.run.plan).items()}
    if not terms.accept_narrowed:
        if len(rulings) == len(planned):  # only the whole plan's status lists the gates that were removed
            rulings += (Ruling(GateStatus(id=gate, verdict=Verdict.PASSED)) for gate in loosened if gate not in planned)
        rulings = [
            Ruling(r.found, (incomplete(Cause.PLAN_NARROWED, "; ".join(loosened[r.found.id])), *r.shortfalls))
            if r.found.id in loosened and not r.failed
            else r
            for r in rulings
        ]
    gates = [_settle(ruling, terms, ruling.found.id in shared) for ruling in rulings]
    return Status(
        ok=not any(gate.blocks for gate in gates),
        policy=terms.policy_name,
        policy_from=terms.base_ref,
        commit=folders[0].run.source.commit,
        dirty=any(folder.run.source.dirty for folder in folders),
        gates=tuple(gates),
        warnings=(*terms.warnings, *_warnings(gates, planned, terms)),
        loosened=tuple(f"{gate}: {'; '.join(ways)}" for gate, ways in loosened.items()),
        loosening_accepted=bool(loosened) and terms.accept_narrowed,
    )


def _settle(ruling: Ruling, terms: Terms, shared: bool) -> GateStatus:
    """A gate can have several causes. The policy must excuse each, and the report shows the first that it does not."""
    if ruling.failed:
        return ruling.found
    gate = ruling.found.id
    optional = any(matches(gate, pattern) for pattern in terms.policy.optional)
    own = [each for each in ruling.shortfalls if not (shared and each.cause in OF_THE_WHOLE)]
    waivers = {each: _waiver(terms, gate, each.cause) for each in own if not (optional and each.cause.of_machine)}
    if unexcused := [each for each, waiver in waivers.items() if waiver is None]:
        return ruling.status(unexcused[0])
    for shortfall, waiver in waivers.items():
        return replace(ruling.status(shortfall), required=False, waiver=waiver)
    if len(own) < len(ruling.shortfalls):
        return replace(ruling.status(), required=False, notes=(*ruling.found.notes, OTHER_SHARDS))
    return replace(ruling.status(), required=not optional)


def _waiver(terms: Terms, gate: str, cause: Cause) -> Waiver | None:
    live = (waiver for waiver in terms.rules.waivers if terms.today < waiver.expires)
    return next((waiver for waiver in live if waiver.cause is cause and matches(gate, waiver.gate)), None)


def _warnings(gates: list[GateStatus], planned: dict[str, Gate], terms: Terms) -> Iterator[str]:
    dated = [(f"The waiver of {w.gate} ({w.cause})", w.expires) for w in terms.rules.waivers]
    dated += [(f"The suppression `{s.name}`", s.expires) for s in terms.rules.suppressions if s.expires]
    for what, expires in dated:
        if expires - terms.today <= NOTICE:
            yield f"{what} {'expired' if expires <= terms.today else 'expires'} on {expires}."
    used = {hidden.name for gate in gates for hidden in gate.suppressed}
    checks_ran = any(gate.counts.ran and planned[gate.id].target for gate in gates)
    checks_ran &= not any(gate.reused for gate in gates)  # what was suppressed in those is not carried along
    for suppression in terms.rules.suppressions:
        if checks_ran and suppression.name not in used and suppression.is_live(terms.today):
            yield f"The suppression `{suppression.name}` matched nothing."
