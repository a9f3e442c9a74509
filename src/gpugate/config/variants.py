"""Toolchain and variant tables, with matrices written out."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from gpugate.config.parsing import BadKeyError, convert
from gpugate.config.tables import Scalar, ToolchainTable, VariantTable
from gpugate.model.names import suggest
from gpugate.model.plan import CMake, ToolchainSpec, Variant

MAX_VARIANTS = 500


def check_name(name: str, key: str) -> None:
    # Names become folders and parts of gate ids.
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
        raise BadKeyError(key, f"the name `{name}` may hold only letters, digits and `_ . + -`, 100 at most")


def toolchains_of(tables: dict[str, ToolchainTable]) -> dict[str, ToolchainSpec]:
    specs = {"host": ToolchainSpec(name="host", kind="host"), "wheels": ToolchainSpec(name="wheels", kind="wheels")}
    for name, table in tables.items():
        key = f"toolchain.{name}"
        check_name(name, key)
        if name in specs:
            raise BadKeyError(key, f"`{name}` is built in; choose another name")
        if sum(map(bool, (table.image, table.dockerfile, table.wheels))) != 1:
            raise BadKeyError(key, "needs exactly one of `image`, `dockerfile` and `wheels`")
        specs[name] = ToolchainSpec(
            name=name,
            kind="wheels" if table.wheels else "container",
            image=table.image,
            dockerfile=table.dockerfile,
            packages=table.wheels or (),
            network=table.network,
        )
    return specs


def variants_of(tables: dict[str, VariantTable], toolchains: dict[str, ToolchainSpec]) -> dict[str, Variant]:
    variants: dict[str, Variant] = {}
    for written, template in (tables or {"default": VariantTable()}).items():
        key = f"variant.{written}"
        if len(variants) + math.prod(map(len, template.matrix.values())) > MAX_VARIANTS:
            raise BadKeyError(key, f"more variants than the limit of {MAX_VARIANTS}")
        for name, table in _written_out(written, template):
            check_name(name, key)
            if name in variants:
                raise BadKeyError(key, f"a second variant is named `{name}`")
            variants[name] = _variant(name, table, key)
            for toolchain in variants[name].toolchains:
                if toolchain not in toolchains:
                    raise BadKeyError(f"{key}.toolchain", f"no `{toolchain}`; {suggest(toolchain, toolchains)}")
    return variants


def _variant(name: str, table: VariantTable, key: str) -> Variant:
    if table.build and table.cmake:
        raise BadKeyError(key, "has both `build` and `cmake`; keep one")
    if table.sanitizers and not (table.build or table.cmake):
        raise BadKeyError(f"{key}.sanitizers", "needs a `build` or `cmake` whose binaries can be shown to have them")
    cmake = None
    if table.cmake:
        options = {option: _in_cmake(value) for option, value in table.cmake.options.items()}
        cmake = CMake(
            source=table.cmake.source, preset=table.cmake.preset, options=options, targets=table.cmake.targets
        )
    return Variant(
        name=name,
        toolchains=(table.toolchain,) if isinstance(table.toolchain, str) else table.toolchain,
        build=table.build or (),
        cmake=cmake,
        env=environment(table.env, f"{key}.env"),
        device=table.device,
        python=table.python,
        sanitizers=tuple(sorted(set(table.sanitizers))),
        inputs=table.inputs,
        timeout=table.timeout,
    )


def _in_cmake(value: Scalar) -> str:
    return "ON" if value is True else "OFF" if value is False else str(value)


def environment(table: dict[str, str | int], key: str) -> dict[str, str]:
    for name in table:
        if not name or "=" in name:
            raise BadKeyError(key, f"`{name}` cannot name a variable")
    return {name: str(value) for name, value in table.items()}


def _written_out(name: str, table: VariantTable) -> Iterator[tuple[str, VariantTable]]:
    template = msgspec.to_builtins(table) | {"matrix": {}}
    for axis in table.matrix:
        if axis != "toolchain" and f"{{{axis}}}" not in str(template):
            raise BadKeyError(f"variant.{name}.matrix.{axis}", f"changes nothing; write {{{axis}}} where it applies")
    for values in itertools.product(*table.matrix.values()):
        point = dict(zip(table.matrix, map(str, values), strict=True))
        filled = _filled(template, point) | ({"toolchain": point["toolchain"]} if "toolchain" in point else {})
        unnamed = [value for axis, value in point.items() if f"{{{axis}}}" not in name]
        yield "-".join([_filled(name, point), *unnamed]), convert(filled, VariantTable, f"variant.{name}")


def _filled(value: Any, point: dict[str, str]) -> Any:
    if isinstance(value, str):
        return re.sub(r"\{([\w-]+)\}", lambda found: point.get(found[1], found[0]), value)
    if isinstance(value, dict):
        return {key: _filled(item, point) for key, item in value.items()}
    return [_filled(item, point) for item in value] if isinstance(value, list | tuple) else value
