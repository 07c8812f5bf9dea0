import subprocess
import sys

import httpx2

from support.gateways import ANSWER, gateway
from unspool.engines.credentials import Secrets
from unspool.gateway.observer import Observer

WORKER = """
from unspool.gateway.observer import Observer
Observer(None, None)._open.inc(3)
print(flush=True)
input()
"""


async def test_a_turn_is_counted_in_each_histogram():
    async with gateway(ANSWER) as (url, _), httpx2.AsyncClient(trust_env=False) as client:
        body = {"messages": [{"role": "user", "content": "hi"}]}
        usage = (await client.post(url + "/v1/chat/completions", json=body)).json()["usage"]
        metrics = (await client.get(url + "/metrics")).text
    assert "unspool_time_to_first_token_seconds_count 1.0" in metrics
    assert "unspool_turn_duration_seconds_count 1.0" in metrics
    assert f"unspool_turn_length_tokens_sum {usage['completion_tokens']}.0" in metrics


def test_a_dead_workers_streams_leave_the_gauge(tmp_path, monkeypatch):
    observer = Observer(None, Secrets())
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WORKER], **pipes) as worker:
        worker.stdout.readline()
        assert b"unspool_open_streams 3.0" in observer.metrics()
        worker.kill()
    assert b"unspool_open_streams 3.0" not in observer.metrics()
