"""One attempt at one gate: toolchain, build, device probe, canary, suite. The first that refuses is the evidence."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpugate.engine import benchmarks, builds
from gpugate.engine.canaries import prove, set_up
from gpugate.engine.jobs import Jobs
from gpugate.engine.reruns import Counts
from gpugate.engine.site import Site
from gpugate.engine.suites import SuiteRun
from gpugate.model.errors import UnavailableError
from gpugate.model.evidence import Evidence, Finding
from gpugate.model.job import Share
from gpugate.model.plan import BUILD, TESTS, CheckOptions, Gate
from gpugate.verdicts.canary import doubt
from gpugate.verdicts.policy import text_digest


def needs(gate: Gate) -> list[str]:
    """The ids of the gates that must run first. A check is judged against its suite's plain run."""
    variants = [gate.variant]
    if gate.benchmark and not gate.benchmark.baseline_ref:
        variants.append(gate.benchmark.baseline)
    ids = [f"{variant.name}/{BUILD}" for variant in variants if variant.builds and gate.check != BUILD]
    return [*ids, f"{gate.variant.name}/{gate.suite.name}/{TESTS}"] if gate.suite and gate.check != TESTS else ids


class Attempt(Struct, kw_only=True):
    site: Site
    gate: Gate
    share: Share
    folder: Path
    evidence: Evidence
    earlier: Callable[[str], tuple[Gate, Evidence]]  # waits for a gate that this one needs
    begin: Callable[[], None]  # the waiting is over
    announce: Callable[[Finding], None]
    counts: Counts
    canary_logs: Path | None = None

    def run(self) -> Evidence:
        try:
            return self._run()
        except UnavailableError as error:
            return replace(self.evidence, obstacle=error.obstacle)

    def _run(self) -> Evidence:
        site, gate, variant = self.site, self.gate, self.gate.variant
        self.evidence = replace(self.evidence, provenance=site.provenance(variant))
        if not variant.builds:
            site.build_folder(variant).mkdir(parents=True, exist_ok=True)
        if gate.check == BUILD:
            self.begin()
            return builds.build(site, variant, self.folder)

        with suppress(UnavailableError):  # only to start them beside the build, whose failure is told first
            if gate.device:
                site.device(variant)
                # CUDA starts one process at a time, and every check waits for the plain run, so that goes first.
                first = replace(gate, check=TESTS, options=CheckOptions())
                prove(site, first, set_up(site, first))
            prove(site, gate, set_up(site, gate))
        for name in needs(gate):
            if name.endswith(f"/{BUILD}"):
                builds.require_built(*self.earlier(name), name)
        device = site.device(variant) if gate.device else None
        self.evidence = replace(self.evidence, provenance=site.provenance(variant, device))
        check = set_up(site, gate)
        proof = prove(site, gate, check)
        self.canary_logs = proof.logs
        native = site.plan.rules.sanitizer_suppressions if check.release else ""
        self.evidence = replace(
            self.evidence,
            provenance=replace(self.evidence.provenance, sanitizer=check.release),
            canaries=proof.canaries,
            witnessed=proof.witnessed,
            sanitizer_suppressions=text_digest(native),
        )
        if doubt(proof.canaries):
            return self.evidence

        if gate.benchmark:
            self.begin()
            return benchmarks.measure(site, gate, gate.benchmark, self.folder, self.evidence)
        assert gate.suite
        jobs = Jobs(site=site, gate=gate, suite=gate.suite, device=device, counts=self.counts)
        run = SuiteRun(jobs, check, self.folder, self.share, self.begin, self.announce)
        if gate.check == TESTS:
            return run.plain(self.evidence)
        plain = needs(gate)[-1]
        return run.checked(self.evidence, lambda: self.earlier(plain)[1], site.gate_folder(plain))
