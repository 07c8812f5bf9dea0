"""With this folder on `PYTHONPATH`, vLLM finds this entry point in the `dist-info` beside it."""


def platform():
    # vLLM asks while it is still importing its platforms, so ours lies in another module.
    return "scripted_platform.ScriptedPlatform"
