import pytest

from unspool.engines import Vllm
from unspool.engines.credentials import Secrets
from unspool.events import UsageError

KEY = "sk-Zq81/xw+77Lm"
SECRETS = Secrets(KEY, url="http://bob:p%40ss@gpu7:8000/v1")


@pytest.mark.parametrize("key", [" \n", "a\nb", "a\0", "a\x7fb", "clé"])
def test_a_key_that_no_header_can_carry_is_refused(key):
    with pytest.raises(UsageError, match="the engine's key"):
        Vllm("http://127.0.0.1:1", api_key=key)


def test_a_bad_url_is_reported_without_its_password():
    with pytest.raises(UsageError, match="must begin") as caught:
        Vllm("htp://bob:hunter2@gpu7")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "secret",
    [
        *(KEY, KEY[:9], "sk-Zq81%2Fxw%2B77Lm", "p@ss", "p%40ss", "Ym9iOnBAc3M=", "gpu7", "GPU7:80"),
        *("10.0.0.7", "10.0.0.7:8000", "[fd00::1]:80", "fd00::1", "::1", "tcp://a/b", "localhost"),
        *("node-3:29500", "a.b.svc.cluster.local"),
    ],
)
def test_clients_see_no_key_and_no_address(secret):
    assert SECRETS.for_client(f"failed at {secret} today") == "failed at [hidden] today"


@pytest.mark.parametrize(
    "message", ["the engine (400): context length is 8000 tokens", "std::bad_alloc in 0.11.2"]
)
def test_other_words_stay(message):
    assert Secrets("e", url="http://engine:8000").for_client(message) == message
