"""What a row costs in `unspool check`, beside `parse` of the same text with a ready pipeline."""

import io
import json
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median

import unspool
from unspool.cli import main

ROUNDS, COPIES = 7, 20
DATA = Path(__file__).parents[1] / "data"


def timed(function, *arguments):
    began = time.process_time()
    with redirect_stdout(io.StringIO()):
        function(*arguments)
    return time.process_time() - began


def parse_all(prepared):
    for pipeline, row in prepared:
        pipeline.parse(row["raw"], row.get("finish_reason") or "stop")


def pipeline_of(row):
    return unspool.pipeline_for(row["format"], tools=row.get("tools"), thinking=row.get("thinking"))


if __name__ == "__main__":
    rows = map(json.loads, (DATA / "reported.jsonl").read_text().splitlines())
    rows = [row for row in rows if isinstance(row["raw"], str)] * COPIES
    prepared = [(pipeline_of(row), row) for row in rows]
    ratios = {(): [], ("--fast",): []}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.jsonl")
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        for _ in range(ROUNDS):
            for flags, found in ratios.items():
                checking = timed(main, ["check", str(path), "--jobs", "1", *flags])
                found.append(checking / timed(parse_all, prepared))
    for flags, found in ratios.items():
        print(f"{' '.join(['check', *flags])}: {median(found):.1f} times parse, {len(rows)} rows")
