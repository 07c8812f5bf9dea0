"""Parse raw outputs on Ray Data. The pipeline is pickled to the workers as it is."""

import ray

import unspool

CALL = (
    "Need the weather.</think><|tool_calls_section_begin|><|tool_call_begin|>"
    'functions.get_weather:0<|tool_call_argument_begin|>{"city": "Paris"}'
    "<|tool_call_end|><|tool_calls_section_end|>"
)
OUTPUTS = [
    {"id": 0, "text": CALL, "finish_reason": "stop"},
    {"id": 1, "text": CALL[: CALL.index("Paris")], "finish_reason": "length"},
    {"id": 2, "text": "Easy.</think>Hello.", "finish_reason": "stop"},
]


def parse(row, pipeline):
    message = pipeline.parse(row["text"], row["finish_reason"])
    return {
        "id": row["id"],
        "content": message.content,
        "calls": len(message.tool_calls),
        "aborted": len(message.aborted_calls),
    }


def main():
    pipeline = unspool.pipeline_for("moonshotai/Kimi-K2.6")
    outputs = ray.data.from_items(OUTPUTS)  # or ray.data.read_json, or read_parquet
    rows = outputs.map(parse, fn_kwargs={"pipeline": pipeline}).take_all()
    return sorted(rows, key=lambda row: row["id"])


if __name__ == "__main__":
    print(*main(), sep="\n")
