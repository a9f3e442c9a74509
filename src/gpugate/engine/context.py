"""One source tree on this machine, and what its gates share: toolchains, the native kit and the device."""

import os
import platform
import re
import shutil
import tempfile
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from pathlib import Path
from threading import Event, Lock

import msgspec
from msgspec.structs import replace

from gpugate import native
from gpugate.engine.earlier import Earlier
from gpugate.engine.scheduler import Once, Rank, Scheduler, Slot, side_by_side
from gpugate.model.enums import Cause
from gpugate.model.errors import UnavailableError
from gpugate.model.evidence import Ending, Exit, Obstacle, Provenance
from gpugate.model.job import described, tail
from gpugate.model.plan import PLACEHOLDER, Plan, Source, Variant, Words
from gpugate.model.step import Project, Step, Toolchain
from gpugate.toolchains import open_toolchain
from gpugate.verdicts.policy import Terms

HELPER_SECONDS = 300  # for gpugate's own compiles, probes and canaries
_LIBRARY, _CANARY = range(2)  # in the order of `native.build_commands`


class Device(msgspec.Struct, frozen=True):
    """What `canary probe` prints."""

    driver: int | None = None  # the newest CUDA that it supports, as 13000 for 13.0
    release: str | None = None
    devices: Words = ()
    architectures: tuple[int, ...] = ()
    error: Obstacle | None = None


def blame(ended: Exit, output: str, otherwise: Cause) -> Cause:
    """Why one of gpugate's own commands failed. A crash, a hang or a full disk is always `tool-error`."""
    if ended.ending is Ending.INTERRUPTED:
        return Cause.INTERRUPTED
    broke = ended.status is None or ended.status < 0 or re.search("No space left|quota|size limit", output, re.I)
    return Cause.TOOL_ERROR if broke else otherwise


class RunContext(msgspec.Struct, frozen=True, kw_only=True):
    project: Project
    source: Source
    plan: Plan
    state: Path  # kept between runs: build folders and compiled kernels
    scratch: Path  # removed after the run
    terms: Terms
    scheduler: Scheduler
    stop: Event
    say: Callable[[str], None]
    only_toolchain: str | None = None
    use_cache: bool = True
    earlier: Earlier | None = None  # None if this run's results are not kept, so that it needs no fingerprints
    once: Once = msgspec.field(default_factory=Once)

    def toolchain(self, variant: Variant) -> Toolchain:
        """The first of the variant's toolchains that can be had."""
        errors = []
        for name in (self.only_toolchain,) if self.only_toolchain else variant.toolchains:
            try:
                return self.once(("toolchain", name), lambda: self._open(name))  # noqa: B023
            except UnavailableError as error:
                errors.append(error)
        raise UnavailableError(errors[0].obstacle.cause, "; ".join(error.obstacle.line for error in errors))

    def _open(self, name: str) -> Toolchain:
        try:
            return open_toolchain(self.plan.toolchains[name], self.project, self.stop, self.say)
        except UnavailableError as error:
            self.say(f"The toolchain {name} cannot be used ({error.obstacle.cause}).")
            raise

    def in_container(self, variant: Variant) -> bool:
        return self.plan.toolchains[self.toolchain(variant).name].kind == "container"

    def build_folder(self, variant: Variant) -> Path:
        return self.state / "build" / variant.name

    def new_folder(self, purpose: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{purpose}-", dir=self.scratch))

    def python(self, variant: Variant) -> str:
        toolchain = self.toolchain(variant)
        if variant.python and "/" in variant.python and not variant.python.startswith(("/", "{")):
            return f"{toolchain.path(Path())}/{variant.python}"
        return self.fill(variant, variant.python, python="") if variant.python else toolchain.python

    def fill(self, variant: Variant, text: str, python: str | None = None) -> str:
        toolchain = self.toolchain(variant)
        values = {
            "build": lambda: toolchain.path(self.build_folder(variant)),
            "root": lambda: toolchain.path(Path()),
            "python": lambda: self.python(variant) if python is None else python,
        }
        return re.sub(rf"\{{({PLACEHOLDER})\}}|{PLACEHOLDER}", lambda m: m[1] or values[m[0][1:-1]](), text)

    def run(self, variant: Variant, step: Step, env: dict[str, str] | None = None, stop: Event | None = None) -> Exit:
        """Run a step with the variant's environment, then `env`, then the step's own."""
        declared = {"GPUGATE_BUILD": "{build}", **variant.env, **(env or {})}
        filled = {name: self.fill(variant, value) for name, value in declared.items()}
        if step.gpu and "CUDA_VISIBLE_DEVICES" in os.environ:
            filled = {"CUDA_VISIBLE_DEVICES": os.environ["CUDA_VISIBLE_DEVICES"], **filled}
        if self.stop.is_set():
            raise UnavailableError(Cause.INTERRUPTED, "the run was stopped before this could start")
        return self.toolchain(variant).run(replace(step, env=filled | step.env), stop or self.stop)

    def ask(self, variant: Variant, command: Words, folder: Path, *, gpu: bool = False) -> str:
        """The output of one of gpugate's own commands, which may read and write `folder`."""
        log = self.new_folder("asked") / "output.log"
        folders = {"reads" if gpu else "writes": (folder,)}
        step = replace(Step(command=command, log=log, timeout=HELPER_SECONDS, gpu=gpu), **folders)
        # A container hands a whole folder back, so two commands must not write to one at once.
        with self.once(("lock", folder), Lock) if self.in_container(variant) else nullcontext():
            ended = self.run(variant, step)
        if ended.status != 0:
            how = "no end" if ended.status is None else described(ended.status)
            said = tail(log, 500).strip()
            cause = blame(ended, said, Cause.TOOL_ERROR if gpu else Cause.NO_TOOLCHAIN)
            raise UnavailableError(cause, f"{Path(command[0]).name}: {how}: {said}")
        return tail(log, 1 << 20)

    def kit(self, variant: Variant) -> Path:
        """The folder of the witness, the fence and the canaries, compiled in the variant's toolchain."""

        def build() -> Path:
            return side_by_side(lambda part: self._kit_with(variant, part), (_LIBRARY, _CANARY))[0]

        return self.once(("kit", self.toolchain(variant).name), build)

    def _kit_with(self, variant: Variant, part: int) -> Path:
        toolchain = self.toolchain(variant)

        def copy() -> Path:
            folder = self.new_folder("kit")
            shutil.copytree(native.SOURCES, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
            folder.chmod(0o755)
            return folder

        def build() -> Path:
            folder = self.once(("kit folder", toolchain.name), copy)
            try:
                with self.scheduler.hold(Slot(Rank.KIT)):
                    self.ask(variant, native.build_commands(toolchain.path(folder))[part], folder)
            except UnavailableError as error:
                if error.obstacle.cause is Cause.COMMAND_NOT_FOUND:
                    raise UnavailableError(
                        Cause.NO_TOOLCHAIN, "there is no C compiler (`cc`) for the canaries"
                    ) from None
                raise
            return folder

        return self.once(("kit", toolchain.name, part), build)

    def environment_of(self, variant: Variant) -> Hashable:
        """Variants for which this is equal share their probes and canaries."""
        env = sorted((name, self.fill(variant, value)) for name, value in variant.env.items())
        return self.toolchain(variant).name, tuple(env), variant.sanitizers

    def device(self, variant: Variant) -> Device:
        def probe() -> Device:
            folder, toolchain = self._kit_with(variant, _CANARY), self.toolchain(variant)
            output = self.ask(variant, (toolchain.path(folder / "canary"), "probe"), folder, gpu=True)
            answer = re.search(r"^\{.*\}$", output, re.MULTILINE)
            device = msgspec.json.decode(answer[0], type=Device) if answer else Device()
            if device.error or not device.devices:
                obstacle = device.error or Obstacle(Cause.NO_DEVICE, "the probe found no device")
                raise UnavailableError(obstacle.cause, obstacle.line)
            # A host's nvcc says nothing of a variant that builds nothing.
            built_by = toolchain.cuda if variant.builds or toolchain.name != "host" else None
            if built_by and device.driver and device.driver // 1000 < built_by[0]:
                has = (
                    f"driver {device.release or ''} supports CUDA {device.driver // 1000}.{device.driver % 1000 // 10}"
                )
                needs = f"the toolchain `{toolchain.name}` is CUDA {built_by[0]}.{built_by[1]}"
                raise UnavailableError(Cause.DRIVER_TOO_OLD, f"{' '.join(has.split())}, and {needs}")
            return device

        def probe_while_compiling() -> Device:
            _, device = side_by_side(lambda work: work(), (lambda: self.kit(variant), probe))
            assert isinstance(device, Device)
            return device

        return self.once(("device", self.environment_of(variant), variant.builds), probe_while_compiling)

    def provenance(self, variant: Variant, device: Device | None = None) -> Provenance:
        toolchain = self.toolchain(variant)
        return Provenance(
            toolchain=toolchain.name,
            identity=toolchain.identity,
            machine=f"{platform.system()} {platform.release()} {platform.machine()}",
            gpu=", ".join(dict.fromkeys(device.devices)) if device else None,
            driver=device.release or f"for CUDA {(device.driver or 0) // 1000}" if device else None,
        )
