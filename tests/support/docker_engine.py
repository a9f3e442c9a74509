"""A Docker engine and a loopback registry of the tests' own. The machine's default socket is never used.

Import the fixtures into a conftest or a test module: they share one engine however often they are imported.
"""

import atexit
import functools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import docker
import pytest
import requests


def need(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)} (Debian: docker.io docker-registry mmdebstrap)")
    if os.geteuid() != 0:
        pytest.skip("starting a Docker engine needs root")


class Server:
    """A daemon with a folder and a log of its own."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="gg-"))  # short, since a socket's path is limited
        self.process = None

    def launch(self, command, answers):
        log = self.folder / "log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        deadline = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                return answers()
            except (docker.errors.DockerException, requests.RequestException):
                time.sleep(0.1)
        self.stop()
        pytest.skip(f"{command[0]} does not start here: {log.read_text(errors='replace')[-1000:]}")

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait(120)

    def close(self):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)


class Engine(Server):
    def __init__(self):
        need("dockerd")
        super().__init__()
        self.host = f"unix://{self.folder}/docker.sock"

    def start(self):
        settings = self.folder / "daemon.json"
        settings.write_text("{}")
        command = [
            *("dockerd", "-H", self.host, f"--config-file={settings}", f"--pidfile={self.folder}/pid"),
            *(f"--data-root={self.folder}/data", f"--exec-root={self.folder}/exec"),
            *(f"--containerd-namespace=tests-{os.getpid()}-{id(self)}", "--shutdown-timeout=1"),
            *("--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"),
        ]
        self.client = self.launch(command, lambda: docker.DockerClient(self.host, timeout=600))
        return self

    def containers(self):
        return self.client.api.containers(all=True)


class Registry(Server):
    def __init__(self):
        need("docker-registry")
        super().__init__()

    def start(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        settings = self.folder / "registry.yml"
        settings.write_text(
            f"version: 0.1\nstorage: {{filesystem: {{rootdirectory: {self.folder}/data}}}}\n"
            f"http: {{addr: '{self.address}'}}\n"
        )
        self.launch(["docker-registry", "serve", settings], lambda: requests.get(f"http://{self.address}/v2/"))
        return self

    def publish(self, engine, archive, name, changes=()):
        """Push a root file system as `name`, and return its pinned reference. The engine keeps no copy."""
        repository, tag = f"{self.address}/{name}".rsplit(":", 1)
        api = engine.client.api
        api.import_image(str(archive), repository=repository, tag=tag, changes=list(changes))
        events = list(api.push(repository, tag, stream=True, decode=True))
        digests = [event["aux"]["Digest"] for event in events if "aux" in event]
        assert digests, events[-1]
        api.remove_image(f"{repository}:{tag}")
        return f"{repository}:{tag}@{digests[0]}"


@functools.cache
def shared(kind):
    server = kind()
    atexit.register(server.close)
    return server.start()


@pytest.fixture
def docker_engine(monkeypatch):
    """The session's engine, with DOCKER_HOST pointing at it for this test."""
    engine = shared(Engine)
    monkeypatch.setenv("DOCKER_HOST", engine.host)
    for name in ("DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    return engine
