import subprocess
import sys

import pytest
import structlog

import unspool

PIPELINE = unspool.pipeline_for("kimi_k2", thinking=False)
SLIP = "<|im_end|>secret"


@pytest.fixture
def entries():
    capture = structlog.testing.LogCapture()
    structlog.configure(processors=[capture])
    yield capture.entries
    structlog.reset_defaults()


async def test_a_diagnostic_is_logged_with_the_streams_context_and_no_text(entries):
    await unspool.collect(PIPELINE(["a", "b", SLIP], log_context={"request": 7}))
    [entry] = entries
    assert (entry["request"], entry["format"], entry["code"]) == (7, "kimi_k2", "stray_text")
    assert "secret" not in str(entry)


async def test_the_text_is_logged_on_request(entries):
    await unspool.collect(PIPELINE([SLIP], log_text=True))
    assert entries[0]["raw"] == "secret"


def test_a_looping_model_cannot_flood_the_log(entries):
    assert len(PIPELINE.parse("</think>" * 100).diagnostics) == 100
    assert len(entries) == 5


@pytest.mark.parametrize(
    ("setup", "logs"),
    [("", False), ("import structlog", False), ("import logging; logging.basicConfig()", True)],
)
def test_it_is_silent_unless_the_host_sets_up_logging(setup, logs):
    code = f"{setup}\nimport unspool; unspool.pipeline_for('kimi_k2').parse({SLIP!r})"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (done.stdout, "stray_text" in done.stderr, bool(done.stderr)) == ("", logs, logs)


@pytest.mark.parametrize("error", [OSError(28, "disk full"), ValueError("closed file")])
async def test_a_log_that_cannot_be_written_fails_no_turn(entries, error):
    def write(*_):
        raise error

    structlog.configure(processors=[write])
    assert PIPELINE.parse(SLIP).diagnostics
    assert (await unspool.collect(PIPELINE([SLIP]))).diagnostics
