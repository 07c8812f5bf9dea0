"""Serve OpenAI's and Anthropic's protocols in front of an engine."""

import argparse
import gc
import json
import os
import sys
import tempfile
from contextlib import suppress
from functools import partial
from typing import Any

from unspool.cli.serve_log import configure_log
from unspool.engines import Engine, LlamaServer, Sglang, Vllm, find_engine
from unspool.events import UsageError
from unspool.extras import needs_extra
from unspool.model.served import load_served
from unspool.model.stream_setup import CALL_MODES
from unspool.recordings import Recording, open_recording
from unspool.recordings.recording import replay_model
from unspool.requests.image_policy import MAX_IMAGE_BYTES, MAX_IMAGES
from unspool.runtime.logs import host_logger
from unspool.wire import sealing

_ENGINES = {engine.name: engine for engine in (Vllm, Sglang, LlamaServer)}
_OPTIONS_VARIABLE = "UNSPOOL_SERVE_OPTIONS"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", metavar="M", help="a model id, path or format; default: ask the engine")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--upstream", metavar="URL", help="the engine's address")
    source.add_argument("--replay", metavar="FILE", help="answer every request from this file")
    add("--engine", choices=_ENGINES, help="what runs at --upstream; default: ask it")
    add("--tokenizer", metavar="DIR", help="a tokenizer's folder or hub id")
    add("--template", metavar="F", help="a Jinja chat template")
    add("--host", default="127.0.0.1", help="default: %(default)s")
    add("--port", metavar="P", type=int, default=8400, help="default: %(default)s")
    add("--workers", metavar="N", type=int, default=1, help="processes; default: %(default)s")
    add(
        "--api-key",
        metavar="KEY",
        default=os.environ.get("UNSPOOL_API_KEY"),
        help="or UNSPOOL_API_KEY",
    )
    add("--allow-anyone-without-key", action="store_true", help="serve whoever reaches the port")
    add(
        "--upstream-key",
        metavar="KEY",
        default=os.environ.get("UNSPOOL_UPSTREAM_KEY"),
        help="or UNSPOOL_UPSTREAM_KEY",
    )
    add("--upstream-model", metavar="NAME", help="the engine's name for the model, if it needs one")
    add(
        "--timeout",
        metavar="S",
        type=float,
        default=600,
        help="of an engine's silence; default: 600",
    )
    add("--keep-alive", metavar="S", type=float, default=10, help="default: %(default)s")
    add("--client-timeout", metavar="S", type=float, default=60, help="of a stalled client: 60")
    add("--shutdown-timeout", metavar="S", type=int, default=25, help="after SIGTERM; default: 25")
    add("--max-requests", metavar="N", type=int, default=2048, help="open in a worker: 2048")
    add("--max-tokens", metavar="N", type=int, default=32_768, help="where a request has none")
    add("--context-length", metavar="N", type=int, help="in tokens; default: ask the engine")
    add("--after-reasoning", action="store_true", help="rarely needed; see the manual")
    add("--calls", choices=CALL_MODES, default="complete", help="when a call leaves: complete")
    add("--resample", metavar="N", type=int, help="tries after a turn's calls all fail")
    add("--effort", metavar="WORD", help="the reasoning effort, where a request has none")
    add("--template-options", metavar="JSON", type=json.loads, help="default chat_template_kwargs")
    add("--reasoning-field", metavar="NAME", default="reasoning", help="default: %(default)s")
    add("--max-images", metavar="N", type=int, default=MAX_IMAGES, help="default: %(default)s")
    add("--max-image-bytes", metavar="N", type=int, default=MAX_IMAGE_BYTES, help="default: 10 MiB")
    add("--allow-image-urls", action="store_true", help="let the engine fetch http(s) images")
    add("--record", metavar="DIR", help="save streams here, for unspool replay")
    add("--record-max-bytes", metavar="N", type=int, default=2**30, help="default: 1 GiB")
    add("--record-when", choices=("all", "abnormal"), default="all", help="default: %(default)s")


def run(options: argparse.Namespace) -> int:
    with needs_extra("serve"):
        import uvicorn

        from unspool.cli.serve_workers import WatchedConnection, run_workers

    if not 0 <= options.port < 65_536 or options.workers < 1:
        raise UsageError("--port must be from 0 to 65535, and --workers at least 1")
    if options.shutdown_timeout < 0:
        raise UsageError("--shutdown-timeout must not be negative")
    options.max_requests = _fitted_to_open_files(options.max_requests)
    app = _create(options)  # with several workers too, so that a mistake is reported once
    settings: dict[str, Any] = {"host": options.host, "port": options.port, "access_log": False}
    settings["http"] = partial(WatchedConnection, client_timeout=options.client_timeout)
    settings["ws"] = "none"  # an upgrade would take the connection from its watchdog
    settings["timeout_graceful_shutdown"] = options.shutdown_timeout
    if options.workers == 1:
        calm_the_collector()
        uvicorn.run(app, workers=1, **settings)  # or uvicorn would read WEB_CONCURRENCY
        return 0
    with tempfile.TemporaryDirectory() as shared_metrics:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = shared_metrics
        os.environ[sealing.SECRET_VARIABLE] = sealing.secret()
        os.environ[_OPTIONS_VARIABLE] = json.dumps(
            {k: v for k, v in vars(options).items() if k != "run"}
        )
        run_workers(
            uvicorn.Config(f"{__name__}:worker", factory=True, workers=options.workers, **settings)
        )
    return 0


def worker() -> Any:
    app = _create(argparse.Namespace(**json.loads(os.environ[_OPTIONS_VARIABLE])))
    calm_the_collector()
    return app


def _fitted_to_open_files(requests: int) -> int:
    """Raise the limit on open files, which workers inherit. Gives how many requests then fit."""
    if sys.platform == "win32":
        return requests
    import resource

    # Each has two sockets. The third is for a recording, or a client that is idle or turned away.
    each, spare = 3, 64
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in requests * each + spare, hard:  # macOS refuses its own hard limit
        with suppress(ValueError, OSError):
            if 0 <= soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                soft = wanted
    fitting = requests if soft < 0 else min(requests, max((soft - spare) // each, 1))
    configure_log()
    if fitting < requests and (logger := host_logger()):
        logger.warning("few open files", max_requests=fitting, remedy="raise `ulimit -Hn`")
    return fitting


def calm_the_collector() -> None:
    """At Python's defaults, full collections and busy threads stall open streams noticeably."""
    gc.freeze()
    gc.set_threshold(50_000)
    # After each system call the event loop waits this long for a thread that prepares a request.
    sys.setswitchinterval(0.0005)


def _create(options: argparse.Namespace) -> Any:
    from unspool.gateway.access import LocalOnly, is_loopback

    if options.api_key is not None or options.allow_anyone_without_key:
        return _gateway(options)
    if not is_loopback(options.host):
        raise UsageError(
            f"--host {options.host!r} is not loopback, so anyone could use the model: "
            "give --api-key or UNSPOOL_API_KEY, or else --allow-anyone-without-key"
        )
    return LocalOnly(_gateway(options), options.host)


def _gateway(options: argparse.Namespace) -> Any:
    from unspool.gateway import create_app

    configure_log()
    source = _source(options)
    if isinstance(source, Recording) and not (options.model or source.model):
        raise UsageError("give --model")
    passed = (
        "after_reasoning",
        "calls",
        "reasoning_field",
        "api_key",
        "record",
        "record_when",
        "record_max_bytes",
        "keep_alive",
        "client_timeout",
        "max_requests",
        "max_images",
        "max_image_bytes",
        "allow_image_urls",
        "resample",
        "effort",
        "template_options",
    )
    settings = {name: getattr(options, name) for name in passed}
    given = options.tokenizer or None, options.template
    if isinstance(source, Recording):
        return create_app(replay_model(source, options.model, *given), source, **settings)
    model = load_served(source, options.model, *given)
    app = create_app(model, source, **settings)
    if model.vocabulary is None and (logger := host_logger()):
        logger.warning(
            "no tokenizer",
            model=model.name,
            effect="prompts go as text, and requests that spell a control token are refused",
            remedy="give --tokenizer a folder or hub id",
        )
    return app


def _source(options: argparse.Namespace) -> Engine | Recording:
    if options.replay is not None:
        return open_recording(options.replay)
    return (find_engine if options.engine is None else _ENGINES[options.engine])(
        options.upstream,
        model=options.upstream_model,
        api_key=options.upstream_key,
        timeout=options.timeout,
        max_tokens=options.max_tokens,
        context_length=options.context_length,
    )
