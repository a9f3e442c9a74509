"""A project's config, and the terms on which its results are judged."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from gpugate.checks import CHECKS, DEFAULT_CHECKS
from gpugate.checks.compute_sanitizer.noise import DEFAULT_SUPPRESSIONS
from gpugate.config import loading
from gpugate.config.tables import Catalog, document_type
from gpugate.model.errors import UsageError
from gpugate.model.plan import Gate, Plan, Rules
from gpugate.project.changes import changed_lines
from gpugate.project.git import git, require_commit
from gpugate.runners import RUNNERS
from gpugate.toolchains.pins import check_pins
from gpugate.verdicts.policy import Terms


def catalog() -> Catalog:
    return Catalog(RUNNERS, CHECKS, DEFAULT_CHECKS)


class Workspace(msgspec.Struct, frozen=True):
    root: Path
    plan: Plan
    config_files: tuple[str, ...] = ()  # none when the plan came from the command line
    baseline_file: str | None = None


class Judging(msgspec.Struct, frozen=True, kw_only=True):
    """How the user asked for results to be judged."""

    policy: str | None = None
    policy_from: str | None = None
    accept_narrowed: bool = False


def find_config(config: Path | None) -> Path:
    found = config.absolute() if config else loading.find(Path.cwd())
    if found is None:
        raise UsageError(f"no {', '.join(loading.PLACES)} with a config here or above; `gpugate init` writes one")
    return found.parent.resolve() / found.name


def load(config: Path | None = None) -> Workspace:
    path = find_config(config)
    root = loading.root_of(path)
    name = str(path.relative_to(root))
    loaded = loading.load(loading.folder_reader(root), name, catalog())
    for spec in loaded.plan.toolchains.values():
        try:
            check_pins(spec, root)
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None
    return Workspace(root, _vetted(loaded.plan, name), loaded.files, loaded.baseline_file)


def improvise(table: dict[str, Any], root: Path) -> Workspace:
    """A workspace for a command that takes no config file."""
    name = "the command line"
    return Workspace(root, _vetted(loading.from_table(table, loading.folder_reader(root), name, catalog()).plan, name))


def _vetted(plan: Plan, name: str) -> Plan:
    for gate in plan.gates:
        if gate.suite and (problem := CHECKS[gate.check].objection(gate.options)):
            raise UsageError(f"{name}: suite.{gate.suite.name}.{gate.check}.flags: {problem}")
    return plan


def terms_of(
    judging: Judging, rules: Rules, root: Path, config: str | None = None, *, gates: Sequence[Gate] | None = None
) -> Terms:
    """`rules` are the project's own. With `--policy-from`, the rules at that git ref replace them.

    The sources at that ref, which a partial clone may lack, are not read if none of `gates` follows lines.
    """
    base = changes = None
    warnings = list(loading.load(loading.folder_reader(root), config, catalog()).warnings) if config else []
    if ref := judging.policy_from:
        commit = require_commit(root, ref, "--policy-from")

        def read(name: str) -> bytes | None:
            return git(root, "cat-file", "blob", f"{commit}:./{name}")

        try:
            name = config if config and config not in loading.PLACES else loading.place_of(read)
            base = loading.load(read, name, catalog(), strict=False).plan if name else Plan(gates=())
        except UsageError as error:
            raise UsageError(f"at {ref}: {error}") from None
        if added := len({each.key for each in rules.known} - {each.key for each in base.rules.known}):
            warnings.append(f"The baseline comes from {ref}, which lacks {added:,} of this change's entries.")
        rules = base.rules
        if gates is None or any(gate.check in CHECKS and CHECKS[gate.check].follows_lines for gate in gates):
            changes = changed_lines(root, commit)
        warnings += [] if name else [f"There is no config at {ref}, so no policy, waiver or suppression holds."]
    return Terms(
        rules=rules,
        today=datetime.now(UTC).date(),
        policy_name=judging.policy,
        default_suppressions=DEFAULT_SUPPRESSIONS,
        base=base,
        base_ref=judging.policy_from,
        changes=changes,
        accept_narrowed=judging.accept_narrowed,
        warnings=tuple(warnings),
    )


def under(workspace: Workspace, terms: Terms) -> Workspace:
    """The workspace with the sanitizer suppressions of `terms`. The sanitizer applies them as it runs, not later."""
    rules = replace(workspace.plan.rules, sanitizer_suppressions=terms.rules.sanitizer_suppressions)
    return replace(workspace, plan=replace(workspace.plan, rules=rules))


def schema() -> dict[str, Any]:
    return msgspec.json.schema(document_type(catalog()))
