"""Stream the answer of a small model from the hub. It needs transformers and torch.

python docs/examples/local_model.py "What is the capital of France?"
"""

import sys

import anyio
from transformers import AutoModelForCausalLM, AutoTokenizer

import unspool
from unspool.engines import from_transformers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


async def main(question: str, max_new_tokens: int = 100) -> unspool.Message:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    messages = [{"role": "user", "content": question}]
    inputs = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
    )

    pipeline = unspool.pipeline_for("hermes", tokenizer=tokenizer)
    source = from_transformers(model, inputs, max_new_tokens=max_new_tokens)
    builder = unspool.MessageBuilder()
    async with pipeline(source) as stream:
        async for frame in stream:
            builder.add(frame)
            for event in frame:
                if isinstance(event, unspool.ContentDelta):
                    print(event.text, end="", flush=True)
    message = builder.message()
    print(f"\n[{message.finish_reason}]")
    return message


if __name__ == "__main__":
    anyio.run(main, " ".join(sys.argv[1:]) or "What is the capital of France?")
