"""Reads the result folder that `--reuse` names."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from gpugate.checks import CHECKS
from gpugate.model.enums import Cause
from gpugate.model.errors import UsageError
from gpugate.project.git import commit_of, git
from gpugate.store import reader
from gpugate.verdicts.merge import Folder, latest_attempts
from gpugate.verdicts.policy import Terms
from gpugate.verdicts.reuse import Offer, offer


class Earlier(Struct, frozen=True):
    offers: dict[str, list[Offer]] = {}  # by gate
    asked: bool = False  # without `--reuse`, a run only takes fingerprints for later ones
    refusal: str = ""
    lost: dict[str, str] = {}  # the gates whose evidence is damaged, and how


def read(given: Path | None, root: Path, terms: Terms) -> Earlier:
    """Never fails: with no usable folder, every test runs."""
    if given is None:
        return Earlier()
    try:
        if not terms.policy.reuse:
            raise UsageError(f"the policy {terms.policy_name} forbids it")
        if not (folders := reader.open_folders(reader.find_folders(given))):
            raise UsageError(f"{given} holds no results")
        if terms.base_ref:
            for folder in folders:
                _require_from_base(folder, root, terms.base_ref)
        return _offered(folders, terms)
    except (UsageError, OSError) as error:
        return Earlier(asked=True, refusal=str(error))


def _offered(folders: Sequence[Folder], terms: Terms) -> Earlier:
    """A failure holds though a re-run passed, or though another folder is clean and its own evidence is lost."""
    offers, lost = defaultdict[str, list[Offer]](list), dict[str, str]()
    latest = {folder.name for folder in latest_attempts(folders)[0]}
    reusable = {name for name, check in CHECKS.items() if check.reusable}
    for folder in sorted(folders, key=lambda folder: (folder.run.id, folder.name)):
        for gate in folder.run.plan.gates:
            if gate.suite and gate.check in reusable and (evidence := folder.evidence.get(gate.id)):
                if evidence.obstacle and evidence.obstacle.cause is Cause.NO_EVIDENCE:
                    lost[gate.id] = f"in {folder.name}, {evidence.obstacle.line}"
                whole = offer(gate, folder.run, evidence, terms.suppressions, terms.rules.known, terms.today)
                offers[gate.id].append(whole if folder.name in latest else Offer(unclean=whole.unclean))
    return Earlier({gate: each for gate, each in offers.items() if gate not in lost}, asked=True, lost=lost)


def _require_from_base(folder: Folder, root: Path, base: str) -> None:
    """A change must not vouch for itself."""
    if git(root, "--literal-pathspecs", "ls-files", "--", str(Path(folder.name).resolve())):
        raise UsageError(f"{folder.name} is part of the change")
    commit = commit_of(root, folder.run.source.commit or "")
    if not commit or git(root, "merge-base", "--is-ancestor", commit, commit_of(root, base) or "") is None:
        raise UsageError(f"{folder.name} is not from a commit of {base}")
