"""Stand-ins for separate machines: process groups with their own folders, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from tests.support import ROOT

PATIENCE = 600  # seconds


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Machine:
    """Runs Python in `folder`, which also holds its temporary files and its cache."""

    def __init__(self, folder, *arguments, **variables):
        folder.mkdir(exist_ok=True)
        own = {"PYTHONPATH": ROOT, "TMPDIR": folder, "AUTOEVAL_CACHE": folder / "cache"}
        own |= {"OMP_NUM_THREADS": 1, "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
        self._log = folder / "output.txt"
        with self._log.open("w") as log:
            self.process = psutil.Popen(
                [sys.executable, *map(str, arguments)],
                cwd=folder,
                env=os.environ | {name: str(value) for name, value in (own | variables).items()},
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def output(self):
        return self._log.read_text()

    @property
    def status(self):
        with suppress(psutil.TimeoutExpired):
            return self.process.wait(PATIENCE)
        raise AssertionError(f"It hangs:\n{self.output}")

    @property
    def processes(self):
        return [self.process, *self.process.children(recursive=True)]

    def wait_for(self, path):
        deadline = time.monotonic() + PATIENCE
        while not path.exists():
            assert self.process.is_running(), self.output
            assert self.process.status() != psutil.STATUS_ZOMBIE, self.output
            assert time.monotonic() < deadline, self.output
            time.sleep(0.1)

    def kill(self):
        """As a power cut would. Ray and torchrun give their workers process groups of their own."""
        with suppress(psutil.NoSuchProcess):
            processes = self.processes
            os.killpg(self.process.pid, signal.SIGKILL)
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()
