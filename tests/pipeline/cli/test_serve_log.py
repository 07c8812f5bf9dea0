import subprocess
import sys

CODE = """
from unspool.cli.serve_log import configure_log
from unspool.runtime.logs import host_logger
configure_log()
for _ in range(500):
    host_logger().warning("refused", reason="\\x1b" + "x" * 9000)
"""


def test_a_log_that_nobody_reads_stops_nothing():
    with subprocess.Popen([sys.executable, "-c", CODE], stderr=subprocess.PIPE) as process:
        try:
            assert process.wait(60) == 0
        finally:
            process.kill()
        lines = process.stderr.read().decode().splitlines()
    assert 0 < len(lines) < 500
    assert all("event=refused reason=?xx" in line for line in lines)
