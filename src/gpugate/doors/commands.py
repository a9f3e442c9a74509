"""What each command does: read the arguments, call the engine, print."""

import io
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from threading import Event

import msgspec

from gpugate.checks.logs import read_log
from gpugate.config import loading
from gpugate.doors import common
from gpugate.engine import adhoc, scaffold, selection, workspace
from gpugate.engine.doctor import examine
from gpugate.engine.session import Options, check_baselines, open_session
from gpugate.engine.status import add_to_job_summary, judge_folders
from gpugate.model.errors import UnavailableError, UsageError
from gpugate.model.names import suggest
from gpugate.model.plan import Gate
from gpugate.model.status import Status
from gpugate.model.words import ExitStatus
from gpugate.reports import REPORTS, comparison, terminal
from gpugate.reports.progress import Progress
from gpugate.reports.text import to_json
from gpugate.toolchains.pins import pin
from gpugate.verdicts.log import explain
from gpugate.verdicts.policy import exit_status


def dispatch(arguments: Namespace) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        return _COMMANDS[arguments.command](arguments)
    except UsageError as error:
        return _stop(arguments, str(error), ExitStatus.USAGE)
    except UnavailableError as error:
        return _stop(arguments, f"{error}. {error.obstacle.cause.remedy}", ExitStatus.UNPROVEN)
    except UnicodeEncodeError as error:
        return _stop(arguments, f"`{error.object[:200]}` is not UTF-8, so it cannot be recorded", ExitStatus.USAGE)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitStatus.UNPROVEN
    except OSError as error:
        return _stop(arguments, f"stopped with no verdict: {error}", ExitStatus.UNPROVEN)
    except KeyboardInterrupt:
        return _stop(arguments, "interrupted", ExitStatus.UNPROVEN)


def _stop(arguments: Namespace, message: str, status: ExitStatus) -> int:
    print(f"gpugate: {terminal.plain(message)}", file=sys.stderr)
    if getattr(arguments, "json", False):
        _print_json({"ok": False, "error": message})
    return status


def _print_json(document: object) -> None:
    sys.stdout.buffer.write(to_json(document))


def _show(arguments: Namespace, whole: Status, part: Status | None = None) -> int:
    common.annotate(part or whole, json=arguments.json)
    if arguments.json:
        sys.stdout.buffer.write(REPORTS["status.json"](whole))
    else:
        print(common.table(whole, part))
    return exit_status(part or whole)


def _execute(here: workspace.Workspace, gates: Sequence[Gate], options: Options) -> tuple[Status, Status]:
    check_baselines(here.root, gates)
    stop = Event()
    with (
        common.stopping_on_signals(stop),
        Progress(sys.stderr) as progress,
        open_session(here, options, progress, stop) as session,
    ):
        part = session.run(gates)
        return session.judge(), part


def _run(arguments: Namespace) -> int:
    here = workspace.load(common.path_or_none(arguments.config))
    gates = selection.select(here.plan, arguments.globs, arguments.device)
    if not gates and arguments.globs:
        raise UsageError("no gate both matches and is of the kind that --device or --no-device asks for")
    if arguments.shard:
        gates = selection.shard_of(here.plan, gates, arguments.shard)
    whole, part = _execute(here, gates, common.options_of(arguments))
    partial = arguments.shard or arguments.test or len(gates) < len(here.plan.gates)
    if arguments.shard and not arguments.json:
        print("Shard {}/{} alone. `gpugate status` judges the shards together.".format(*arguments.shard))
    return _show(arguments, whole, part if partial else None)


def _status(arguments: Namespace) -> int:
    out, config = common.path_or_none(arguments.results), common.path_or_none(arguments.config)
    status = judge_folders([Path(folder) for folder in arguments.folders], out, config, common.judging_of(arguments))
    add_to_job_summary(status)
    return _show(arguments, status)


def _check(arguments: Namespace) -> int:
    checks = arguments.checks and [name.strip() for name in arguments.checks.split(",")]
    here = adhoc.workspace_for(arguments.words, checks, arguments.timeout, arguments.toolchain)
    settings = ("--toolchain", arguments.toolchain, "--timeout", f"{arguments.timeout:g}")
    again = ("gpugate", "check", "--checks", "{check}", *settings, "--", *arguments.words)
    options = Options(results=common.path_or_none(arguments.results), jobs=arguments.jobs, again=again)
    return _show(arguments, _execute(here, here.plan.gates, options)[0])


def _compare(arguments: Namespace) -> int:
    here = workspace.load(common.path_or_none(arguments.config))
    gates = {gate.benchmark.name: gate for gate in here.plan.gates if gate.benchmark}
    if arguments.name not in gates:
        raise UsageError(f"no benchmark `{arguments.name}`; {suggest(arguments.name, gates)}")
    chosen = selection.with_needs(here.plan, [gates[arguments.name]])
    whole, part = _execute(here, chosen, common.options_of(arguments))
    for gate in part.gates:
        if gate.comparison and not arguments.json:
            print(comparison.files(gate)["record.md"].decode())
    return _show(arguments, whole, part)


def _explain(arguments: Namespace) -> int:
    try:
        with sys.stdin.buffer if arguments.log == "-" else Path(arguments.log).open("rb") as log:
            explanation = explain(read_log(log, root=str(Path.cwd())))
    except OSError as error:
        raise UsageError(f"cannot read {arguments.log}: {error.strerror}") from None
    if arguments.json:
        _print_json(explanation)
    else:
        word = explanation.verdict.replace("-", " ").upper() + (f" ({explanation.cause})" if explanation.cause else "")
        verdict = terminal.plain("\n".join(filter(None, (f"{word}: {explanation.detail}", explanation.remedy))))
        print(*map(terminal.finding_lines, explanation.findings), verdict, sep="\n\n")
    return explanation.exit_status


def _doctor(arguments: Namespace) -> int:
    stop = Event()
    with common.stopping_on_signals(stop), Progress(sys.stderr) as progress:
        diagnosis = examine(arguments.toolchain, common.path_or_none(arguments.config), progress, stop)
    if arguments.json:
        _print_json(diagnosis)
    else:
        print(terminal.plain(diagnosis.text()))
    return ExitStatus.OK if diagnosis.ok else ExitStatus.UNPROVEN


def _plan(arguments: Namespace) -> int:
    here = workspace.load(common.path_or_none(arguments.config))
    if arguments.results:
        _execute(here, (), Options(results=common.path_or_none(arguments.results)))
    if count := arguments.matrix:
        print(msgspec.json.encode({"include": [{"shard": f"{i}/{count}"} for i in range(1, count + 1)]}).decode())
    elif arguments.json:
        _print_json({"gates": here.plan.gates})
    else:
        width = max(len(gate.id) for gate in here.plan.gates)
        for gate in here.plan.gates:
            print(f"{gate.id:{width}}  {'GPU ' if gate.device else 'host'}  {' or '.join(gate.variant.toolchains)}")
    return ExitStatus.OK


def _init(arguments: Namespace) -> int:
    print(*scaffold.write(Path.cwd(), arguments.ci), sep="\n")
    return ExitStatus.OK


def _pin(arguments: Namespace) -> int:
    config = workspace.find_config(common.path_or_none(arguments.config))
    lines = pin(loading.root_of(config), config, arguments.images)
    if arguments.json:
        _print_json({"ok": True, "lines": lines})
    else:
        print(terminal.plain("\n".join(lines)))
    return ExitStatus.OK


def _schema(_: Namespace) -> int:
    _print_json(workspace.schema())
    return ExitStatus.OK


_COMMANDS: dict[str, Callable[[Namespace], int]] = {
    "run": _run,
    "status": _status,
    "check": _check,
    "compare": _compare,
    "explain": _explain,
    "doctor": _doctor,
    "plan": _plan,
    "init": _init,
    "pin": _pin,
    "schema": _schema,
}
