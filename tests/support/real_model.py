"""A real tool-calling model on a real llama-server, and `unspool serve` in front of it.

`LLAMA_SERVER` names the program and `REAL_MODEL` the GGUF file; the Makefile makes both.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time

import httpx2

from support.namespace import why_not_isolated
from support.servers import free_port


def llama_server(*options):
    """A context manager that gives the URL. One thread and one slot keep its answers repeatable."""
    command = [os.environ.get("LLAMA_SERVER", "llama-server"), "-m", os.environ["REAL_MODEL"]]
    command += ["--jinja", "-t", "1", "-c", "4096", "-np", "1", "--offline", "--no-ui", *options]
    return _running(command, "/health")


def gateway(upstream, *options):
    """A context manager that gives the URL of a gateway that is told only where the engine is."""
    command = [sys.executable, "-m", "unspool", "serve", "--upstream", upstream, *options]
    return _running(command, "/ready")


@contextlib.contextmanager
def _running(command, ready_path, seconds=120):
    if reason := why_not_isolated():
        raise RuntimeError(reason)
    port = free_port()
    url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + seconds
    with (
        tempfile.TemporaryFile("a+", errors="replace") as log,
        subprocess.Popen([*command, "--port", str(port)], stdout=log, stderr=log) as process,
    ):
        try:
            while not _answers(url + ready_path):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{' '.join(command)} did not start:\n{log.read()}")
                time.sleep(0.5)
            yield url
        finally:
            process.terminate()  # a gateway that is killed would leave its workers behind
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


def _answers(url):
    try:
        return httpx2.get(url, trust_env=False).status_code == 200
    except httpx2.TransportError:
        return False
