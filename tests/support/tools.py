"""A test that lacks a tool says which."""

import shutil
import socket

import pytest


def require(*tools):
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        pytest.skip(f"needs {', '.join(missing)}")


def needs(*tools):
    return pytest.mark.skipif(not all(map(shutil.which, tools)), reason=f"needs {', '.join(tools)}")


def compiler_cache(tool, folder):
    """The environment that gives ccache or sccache a store, and a server, of the test's own."""
    require(tool)
    with socket.create_server(("127.0.0.1", 0)) as free:
        return {f"{tool.upper()}_DIR": str(folder), "SCCACHE_SERVER_PORT": str(free.getsockname()[1])}


needs_cmake = needs("cmake", "ctest", "make")
