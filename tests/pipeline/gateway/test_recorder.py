import httpx2
import pytest

from support.gateways import ANSWER, gateway
from unspool.gateway.recorder import Recorder


async def test_recording_stops_at_the_limit_and_turns_go_on(tmp_path):
    (tmp_path / "old.jsonl").write_text("x" * 1000)
    body = {"messages": [{"role": "user", "content": "hi"}]}
    async with (
        gateway(ANSWER, record=tmp_path, record_max_bytes=9000) as (url, _),
        httpx2.AsyncClient(trust_env=False) as client,
    ):
        for _ in range(8):
            assert (await client.post(url + "/v1/chat/completions", json=body)).status_code == 200
    sizes = [path.stat().st_size for path in tmp_path.iterdir()]
    assert 7000 < sum(sizes) <= 9000
    assert 1000 in sizes
    assert all(sizes)


async def test_workers_share_the_limit_and_notice_room(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    one, other = (Recorder(tmp_path / "kept", "all", 100) for _ in range(2))
    with await one.open("a") as file:
        file.write("é" * 30)
    with await other.open("b") as file, pytest.raises(OSError, match="limit of 100 bytes"):
        file.write("x" * 41)
    (tmp_path / "kept/a.jsonl").unlink()
    with await other.open("c") as file:
        assert file.write("x" * 100) == 100


async def test_a_normal_turn_that_is_not_kept_takes_no_room(tmp_path):
    recorder = Recorder(tmp_path, "abnormal", 100)
    for normal in (True, True, False):
        file = await recorder.open(str(normal))
        file.write("x" * 100)
        file.finish(normal)
    assert [path.name for path in tmp_path.iterdir()] == ["False.jsonl"]
