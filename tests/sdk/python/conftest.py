"""Starts the real binary for a test. Neither it nor an SDK sees this machine's settings."""

import os
import subprocess
from pathlib import Path

import pytest

BINARY = os.environ.get("DRIPGATE_BIN", Path(__file__).parents[3] / "target/debug/dripgate")
FREE_PORTS = ["--listen", "127.0.0.1:0", "--status-listen", "127.0.0.1:0"]
NO_METADATA = {"AWS_EC2_METADATA_DISABLED": "true"}


@pytest.fixture(autouse=True)
def empty_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        monkeypatch.delenv(name)
    for name, value in {"HOME": str(tmp_path), **NO_METADATA}.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def dripgate(tmp_path_factory):
    """`dripgate("emulate", "--rpm", "5", config="…", env={…})` returns the server's URL."""
    processes = []

    def start(*args, config=None, env=None):
        folder = tmp_path_factory.mktemp("dripgate")
        if config is not None:
            (folder / "dripgate.toml").write_text(config)
            args = (*args, "--config", "dripgate.toml")
        process = subprocess.Popen(
            [BINARY, *args, *FREE_PORTS],
            cwd=folder,
            env={**NO_METADATA, **(env or {})},
            stdout=subprocess.PIPE,
            text=True,
        )
        processes.append(process)
        ready = process.stdout.readline()
        assert ready.startswith("listening on "), f"dripgate {args} did not start"
        return ready.split()[2]

    yield start
    for process in processes:
        process.kill()
        process.communicate()
