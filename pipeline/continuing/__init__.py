"""Runs a turn on an engine, in as many requests as it takes.

There is one way to steer a turn that is under way: hang up, and send the prompt again with the
tokens so far behind it. `so_far.py` keeps those tokens. `writing.py` asks the engine, and goes
on after a thinking budget or a stop string. `attempts.py` goes back to where failed calls began.
"""

from unspool.continuing.attempts import run_turn

__all__ = ["run_turn"]
