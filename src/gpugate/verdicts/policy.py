"""Which verdicts a policy accepts, and the status of the whole plan."""

import hashlib
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from gpugate.model.errors import UsageError
from gpugate.model.evidence import Evidence, Obstacle
from gpugate.model.names import matches, suggest
from gpugate.model.plan import Gate, Plan, Policy, Rules, Suppression
from gpugate.model.status import GateStatus, Status
from gpugate.model.words import Cause, ExitStatus, Verdict
from gpugate.verdicts.judge import judge, short
from gpugate.verdicts.merge import OF_THE_WHOLE, Folder, check_mergeable, latest_attempts, merge
from gpugate.verdicts.narrowing import narrowed

NOTICE = timedelta(days=14)


class Terms(Struct, frozen=True, kw_only=True):
    """Everything but the evidence that a status depends on."""

    rules: Rules
    today: date
    policy_name: str | None = None
    default_suppressions: tuple[Suppression, ...] = ()
    base: Plan | None = None
    base_ref: str | None = None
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


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest() if text else ""


def assess(folders: Sequence[Folder], terms: Terms) -> Status:
    """Judge the whole plan."""
    check_mergeable(folders)
    folders, rerun = latest_attempts(folders)
    plan = folders[0].run.plan
    gates = [
        replace(merge(gate, folders, partial(_judge_under, terms, gate)), rerun=gate.id in rerun) for gate in plan.gates
    ]
    return _status(folders, gates, terms, removed=True)


def assess_part(folder: Folder, selected: Sequence[Gate], terms: Terms) -> Status:
    """Judge only what one partial run took on."""
    gates = [_judge_under(terms, gate, folder.evidence[gate.id], True) for gate in selected]
    status = _status([folder], gates, terms, removed=len(selected) == len(folder.run.plan.gates))
    shared = {gate for gate, evidence in folder.evidence.items() if evidence.shard and evidence.elsewhere}
    note = "Other shards hold the rest of this suite; `gpugate status` judges them together."
    gates = [
        replace(gate, required=False, notes=(*gate.notes, note))
        if gate.id in shared and gate.cause in OF_THE_WHOLE
        else gate
        for gate in status.gates
    ]
    return replace(status, gates=tuple(gates), ok=not any(gate.blocks for gate in gates))


def exit_status(status: Status) -> ExitStatus:
    if any(gate.verdict is Verdict.FAILED for gate in status.gates):
        return ExitStatus.FAILED
    return ExitStatus.OK if status.ok else ExitStatus.UNPROVEN


def _judge_under(terms: Terms, gate: Gate, evidence: Evidence, part: bool) -> GateStatus:
    status = judge(gate, evidence, terms.suppressions, terms.today, part=part)
    if status.verdict in (Verdict.FAILED, Verdict.DID_NOT_RUN) or status.cause is Cause.TIMEOUT:
        return status
    used, allowed = evidence.provenance.toolchain, terms.policy.toolchains
    if allowed and used not in allowed:
        line = f"ran in `{used}`, where the policy asks for {' or '.join(f'`{name}`' for name in allowed)}"
        return short(status, Verdict.DID_NOT_RUN, Obstacle(Cause.WRONG_TOOLCHAIN, line))
    if evidence.sanitizer_suppressions not in ("", text_digest(terms.rules.sanitizer_suppressions)):
        line = "ran with a sanitizer suppression file other than the one in force"
        return short(status, Verdict.INCOMPLETE, Obstacle(Cause.PLAN_NARROWED, line))
    return status


def _status(folders: Sequence[Folder], gates: list[GateStatus], terms: Terms, *, removed: bool) -> Status:
    plan = folders[0].run.plan
    base = terms.base or Plan(gates=())
    loosened = {gate: ways for folder in folders for gate, ways in narrowed(base, folder.run.plan).items()}
    if not terms.accept_narrowed:
        planned = {gate.id for gate in plan.gates}
        gone = [GateStatus(id=gate, verdict=Verdict.INCOMPLETE) for gate in loosened if removed and gate not in planned]
        gates = [
            short(gate, Verdict.INCOMPLETE, Obstacle(Cause.PLAN_NARROWED, "; ".join(loosened[gate.id])))
            if gate.id in loosened and gate.verdict is not Verdict.FAILED
            else gate
            for gate in gates + gone
        ]
    gates = [_with_standing(gate, terms) for gate in gates]
    return Status(
        ok=not any(gate.blocks for gate in gates),
        policy=terms.policy_name,
        policy_from=terms.base_ref,
        commit=folders[0].run.source.commit,
        dirty=any(folder.run.source.dirty for folder in folders),
        gates=tuple(gates),
        warnings=(*terms.warnings, *_warnings(gates, terms)),
        loosened=tuple(f"{gate}: {'; '.join(ways)}" for gate, ways in loosened.items()),
        loosening_accepted=bool(loosened) and terms.accept_narrowed,
        never_launched=_never_launched(folders),
    )


def _with_standing(gate: GateStatus, terms: Terms) -> GateStatus:
    if gate.verdict is Verdict.FAILED:
        return gate
    optional = any(matches(gate.id, pattern) for pattern in terms.policy.optional)
    if optional and (gate.cause is None or gate.cause.of_machine):
        return replace(gate, required=False)
    for waiver in terms.rules.waivers:
        if waiver.cause is gate.cause and terms.today < waiver.expires and matches(gate.id, waiver.gate):
            return replace(gate, required=False, waiver=waiver)
    return gate


def _warnings(gates: list[GateStatus], terms: Terms) -> Iterator[str]:
    dated = [(f"The waiver of {w.gate} ({w.cause})", w.expires) for w in terms.rules.waivers]
    dated += [(f"The suppression `{s.name}`", s.expires) for s in terms.rules.suppressions if s.expires]
    for what, expires in dated:
        if expires - terms.today <= NOTICE:
            yield f"{what} {'expired' if expires <= terms.today else 'expires'} on {expires}."
    used = {hidden.name for gate in gates for hidden in gate.suppressed}
    checks_ran = any(gate.counts.ran and not gate.id.endswith("/tests") for gate in gates)
    for suppression in terms.rules.suppressions:
        if checks_ran and suppression.name not in used and terms.today < (suppression.expires or date.max):
            yield f"The suppression `{suppression.name}` matched nothing."


def _never_launched(folders: Sequence[Folder]) -> dict[str, tuple[str, ...]]:
    built: dict[str, set[str]] = {}
    launched: dict[str, set[str]] = {}
    for folder in folders:
        for gate, evidence in folder.evidence.items():
            variant = gate.partition("/")[0]
            built.setdefault(variant, set()).update(evidence.built_kernels)
            if evidence.witnessed and evidence.processes:
                launched.setdefault(variant, set()).update(k for p in evidence.processes for k in p.activity.kernels)
    idle = {variant: tuple(sorted(built[variant] - launched[variant])) for variant in sorted(launched)}
    return {variant: kernels for variant, kernels in idle.items() if kernels}
