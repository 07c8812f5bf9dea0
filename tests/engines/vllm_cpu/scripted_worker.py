"""vLLM's worker interface over a script, in place of a model.

When a request starts, `script.json` in the model's folder gives the outputs that the "model" would
like to write, as lists of ids, best first. It follows the first one that the grammar still allows,
and with none left it writes the lowest id allowed. When a request ends, a line in `journal.jsonl`
says what the engine did with it.
"""

import json
import time
from dataclasses import dataclass, field
from pathlib import Path

from vllm.v1.outputs import EMPTY_MODEL_RUNNER_OUTPUT, ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase


def allows(mask, id):
    return mask is None or int(mask[id // 32]) >> id % 32 & 1


@dataclass
class Turn:
    script: str
    outputs: list
    pause: float
    room: int
    """The prompt's length plus the token limit."""
    vocabulary_size: int
    written: list = field(default_factory=list)

    def write(self, mask):
        at = len(self.written)
        wanted = [ids[at] for ids in self.outputs if len(ids) > at]
        anything = range(self.vocabulary_size)
        token = next(id for id in (*wanted, *anything) if allows(mask, id))
        self.outputs = [ids for ids in self.outputs if ids[at : at + 1] == [token]]
        self.written.append(token)
        return token


class ScriptedWorker(WorkerBase):
    def init_device(self):
        self.folder = Path(self.model_config.model)
        self.turns, self.scheduled = {}, []

    def execute_model(self, step):
        for id in step.finished_req_ids:
            if turn := self.turns.pop(id, None):
                entry = {"script": turn.script, "room": turn.room, "written": len(turn.written)}
                with (self.folder / "journal.jsonl").open("a") as journal:
                    journal.write(json.dumps(entry) + "\n")
        for new in step.scheduled_new_reqs:
            script = json.loads((self.folder / "script.json").read_text())
            room = len(new.prompt_token_ids) + new.sampling_params.max_tokens
            size = self.model_config.get_vocab_size()
            self.turns[new.req_id] = Turn(**script, room=room, vocabulary_size=size)
        self.scheduled = list(step.num_scheduled_tokens)
        return None if self.scheduled else EMPTY_MODEL_RUNNER_OUTPUT

    def sample_tokens(self, grammar):
        masks = {}
        if grammar:
            ids = grammar.structured_output_request_ids
            masks = dict(zip(ids, grammar.grammar_bitmask, strict=False))
        time.sleep(max((self.turns[id].pause for id in self.scheduled), default=0))
        tokens = [[self.turns[id].write(masks.get(id))] for id in self.scheduled]
        return ModelRunnerOutput(req_ids=self.scheduled, sampled_token_ids=tokens)

    # The rest is what the engine asks of any worker. There are no weights and no cache.

    def load_model(self, **_): ...

    def initialize_from_config(self, config): ...

    def reset_encoder_cache(self): ...

    def take_draft_token_ids(self): ...

    def get_kv_connector_handshake_metadata(self): ...

    def get_kv_cache_layer_configs(self):
        return {}

    def get_supported_kv_cache_layouts(self):
        return ["LBHNC"]

    def compile_or_warm_up_model(self):
        return CompilationTimes(0.0, 0.0)

    def get_supported_tasks(self):
        return ("generate",)
