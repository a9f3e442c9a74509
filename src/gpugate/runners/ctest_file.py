"""A CTest file that includes a build's own tests and wraps each in a check.

CTest reads it in place of the build folder's, so it stays outside the check and goes on scheduling: labels, fixtures,
locks, skip codes and working folders are all the project's own.
"""

import hashlib
from collections.abc import Iterable

from msgspec import Struct

from gpugate.model.job import Wrapping

# ARGV is a list, which would lose empty arguments and split those with a semicolon; ARGV1, ARGV2, ... do not.
_ADD_TEST = r"""
function(add_test name)
  string(SHA1 key "${name}")
  set(call "\"\${ARGV0}\" \"\${ARGV1}\"")
  if(DEFINED gpugate_${key})
    set(call "\"\${ARGV0}\" ${gpugate_${key}}")
  endif()
  set(index 2)
  while(index LESS ARGC)
    string(APPEND call " \"\${ARGV${index}}\"")
    math(EXPR index "${index} + 1")
  endwhile()
  cmake_language(EVAL CODE "_add_test(${call})")
endfunction()
"""


class Change(Struct, frozen=True, kw_only=True):
    name: str
    program: str | None = None  # as CTest resolved it
    wrapping: Wrapping = Wrapping()
    timeout: float | None = None
    disabled: bool = False


def quoted(text: str) -> str:
    """A bracket argument, in which CMake expands nothing."""
    fence = "=" * (text.count("=") + 1)
    return f"[{fence}[{text}]{fence}]"


def render(build: str, changes: Iterable[Change]) -> str:
    before, after = [], []
    for change in changes:
        wrapping, properties = change.wrapping, {}
        if change.program and wrapping.prefix:
            words = " ".join(map(quoted, (*wrapping.prefix, change.program)))
            before.append(f"set(gpugate_{hashlib.sha1(change.name.encode()).hexdigest()} {quoted(words)})")
        edits = [f"{name}=set:{value}" for name, value in wrapping.env.items()]
        edits += [f"{name}=path_list_prepend:{value}" for name, value in wrapping.prepend.items()]
        if edits:
            properties["ENVIRONMENT_MODIFICATION"] = ";".join(edit.replace(";", r"\;") for edit in edits)
        if change.timeout:
            properties["TIMEOUT"] = str(change.timeout)
        if change.disabled:
            properties["DISABLED"] = "TRUE"
        pairs = " ".join(f"{name} {quoted(value)}" for name, value in properties.items())
        after.append(f"set_tests_properties({quoted(change.name)} PROPERTIES {pairs})" if pairs else "")
    return "\n".join([*before, _ADD_TEST, f"subdirs({quoted(build)})", *after, ""])
