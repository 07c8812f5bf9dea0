"""Keeps real engines and clients, which contact outside hosts by default, off the network.

    python tests/support/namespace.py python -m pytest tests/engines

runs a command in a network namespace with loopback alone, with a fresh home folder, dummy keys and
few of the caller's variables. Download what the tests need first. A test that starts such a program
carries `needs_namespace`, so it is skipped anywhere else. Where no namespace can be made, the
command still runs, and those tests are skipped with the reason.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile

import pytest

DUMMY_KEY = "dummy-key"
# Other variables could hold a credential or name a proxy. Set more with `env NAME=value command`.
KEPT = ("PATH", "LANG", "LC_ALL", "TERM", "CI", "PYTHONPATH", "LLAMA_SERVER", "KIMI_DATA")
INSIDE, REFUSAL = "UNSPOOL_TEST_NAMESPACE", "UNSPOOL_TEST_NAMESPACE_REFUSAL"
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def why_not_isolated():
    """None inside a namespace that this module made, and otherwise a reason to skip."""
    if INSIDE in os.environ and os.environ[INSIDE] == os.readlink("/proc/self/ns/net"):
        return None
    if REFUSAL in os.environ:
        return f"no network namespace can be made here: {os.environ[REFUSAL]}"
    return "needs a network namespace: run pytest through tests/support/namespace.py"


needs_namespace = pytest.mark.skipif(bool(why_not_isolated()), reason=why_not_isolated() or "")


def run_isolated(command):
    """Run `command` as the module's docstring says, and return its exit status."""
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    enter = [*unshare, sys.executable, "-I", os.path.abspath(__file__), "--entered"]
    with tempfile.TemporaryDirectory(prefix="home-", ignore_cleanup_errors=True) as home:
        env = {name: os.environ[name] for name in KEPT if name in os.environ}
        env |= {"HOME": home, "OPENAI_API_KEY": DUMMY_KEY, "ANTHROPIC_API_KEY": DUMMY_KEY}
        if refusal := _refusal([*enter, "true"], env):
            return subprocess.call(command, env=env | {REFUSAL: refusal})
        return subprocess.call([*enter, *command], env=env)


def _refusal(trial, env):
    try:
        done = subprocess.run(trial, env=env, capture_output=True, text=True)
    except OSError as error:
        return str(error)
    return (done.stderr.strip() or "unshare failed").splitlines()[-1] if done.returncode else None


def _exec_with_loopback(command):
    """A new namespace has only a loopback interface, which is down."""
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    os.execvpe(command[0], command, os.environ | {INSIDE: os.readlink("/proc/self/ns/net")})


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            sys.exit(__doc__)
        case ["--entered", *command]:
            _exec_with_loopback(command)
        case command:
            sys.exit(run_isolated(command))
