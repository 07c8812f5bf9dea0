"""unspool as vLLM's output parser. vLLM calls `register` through an entry point."""

from functools import cache


@cache
def register() -> None:
    """Offer every format to vLLM's two parser flags, as `unspool_<name>`."""
    # Imported on use, so that this package can be imported where vLLM is absent.
    from unspool.vllm_plugin.registration import log_through_vllm, register_formats, wrap_get_parser

    log_through_vllm()
    register_formats()
    wrap_get_parser()
