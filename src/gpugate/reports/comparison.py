"""A benchmark gate's own files: a record to paste into a pull request, and its plot."""

from statistics import median

from gpugate.model.status import Comparison, GateStatus, Rung
from gpugate.reports import phrases, plot
from gpugate.reports.markdown import bullets, code, prose, quoting, table

COLUMNS = ("Rung", "Baseline", "Candidate", "Change", "95% interval", "Result")


def files(gate: GateStatus) -> dict[str, bytes]:
    if not gate.comparison:
        return {}
    return {"record.md": _record(gate, gate.comparison).encode(), "plot.svg": plot.draw(gate.comparison).encode()}


def section(gate: GateStatus, most: int) -> str:
    """The result and the numbers, in Markdown."""
    assert gate.comparison
    rungs = gate.comparison.rungs
    rows = [[code(name, 100), *rest] for name, *rest in map(cells, rungs[:most])]
    head = [COLUMNS[0], *(f"{name}:" for name in COLUMNS[1:-1]), COLUMNS[-1]]
    title = f"### {code(gate.id)}: {phrases.label(gate)}"
    result = f"Result: {prose(outcome(gate.comparison))}"
    return "\n\n".join([title, result, table(head, rows), *phrases.some(rungs[most:], 0)])


def outcome(result: Comparison) -> str:
    tolerance = f", with a tolerance of {result.tolerance * 100:g}%" if result.rule == "not-slower" else ""
    return (
        f"{result.direction}, for {result.candidate} against {result.baseline}, by the rule '{result.rule}'{tolerance}."
    )


def cells(rung: Rung) -> list[str]:
    interval = f"{rung.low:+.1%} to {rung.high:+.1%}"
    return [rung.name, _time(rung.baseline), _time(rung.candidate), f"{rung.change:+.1%}", interval, rung.direction]


def _time(passes: tuple[float, ...]) -> str:
    return _seconds(median(passes)) if passes else "none"


def _seconds(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.4g} {unit}"


def _record(gate: GateStatus, result: Comparison) -> str:
    passes = min((len(side) for rung in result.rungs for side in (rung.baseline, rung.candidate)), default=0)
    why = [f"Why: {prose(gate.detail)}"] if gate.detail else []
    why += [f"Remedy: {quoting(phrases.remedy(gate))}"] if phrases.remedy(gate) else []
    method = [
        f"Command: {code(phrases.command(result.command), 8000)}",
        f"The sides ran in {passes} interleaved passes each. Samples from one process are not independent, so the "
        "unit of evidence is a pass's median. The table shows the median of those.",
        "A change is in time, so a negative one is faster. It compares the passes' geometric means, with Welch's 95% "
        "interval on their logarithms.",
        "An interval that holds zero, sides that overlap, or rungs that disagree are flat.",
    ]
    each_pass = [
        [code(rung.name, 100), *(", ".join(map(_seconds, side)) for side in (rung.baseline, rung.candidate))]
        for rung in result.rungs
    ]
    unmeasured = [
        "Any machine, GPU, driver or toolchain but those above.",
        "Any input or size but the rungs above, and any work outside what the command times.",
        "Tail latency, memory, energy, and behaviour beside other work on the device.",
        "Whether the output is right: that is for the command and for the other gates.",
    ]
    parts = [
        section(gate, len(result.rungs)),
        bullets([*why, *map(prose, phrases.remarks(gate))]),
        "#### Method",
        bullets(method),
        table(["Rung", "Baseline, by pass", "Candidate, by pass"], each_pass),
        "#### Machine",
        bullets([f"With {prose(phrases.setup(where))}" for where in gate.provenance] or ["Not recorded."]),
        "#### Not measured",
        bullets(unmeasured),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
