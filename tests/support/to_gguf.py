"""Converts the folder of ibm-granite/granite-4.0-350m to a Q8_0 GGUF, with numpy and gguf alone.

python tests/support/to_gguf.py FOLDER OUT.gguf
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np


def add_settings(writer, config):
    writer.add_name("Granite 4.0 350m")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["shared_intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def add_tokenizer(writer, config, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    model, kinds = tokenizer["model"], gguf.TokenType
    tokens = {id: (text, kinds.NORMAL) for text, id in model["vocab"].items()}
    for added in tokenizer["added_tokens"]:  # as llama.cpp's own converter marks them
        control = added["special"] or added["content"].startswith("<|")
        tokens[added["id"]] = added["content"], kinds.CONTROL if control else kinds.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")
    writer.add_token_list([tokens[id][0] for id in range(len(tokens))])
    writer.add_token_types([tokens[id][1] for id in range(len(tokens))])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in model["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_pad_token_id(config["pad_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template((folder / "chat_template.jinja").read_text("utf-8"))


def tensors(config, folder):
    """Each weight in float32, under llama.cpp's name for it."""
    raw = np.memmap(folder / "model.safetensors", np.uint8, "r")
    data = 8 + int(raw[:8].view("<u8")[0])
    index = json.loads(bytes(raw[8:data]))

    def read(name):  # bfloat16 is the top half of a float32
        entry = index[f"model.{name}.weight"]
        start, end = entry["data_offsets"]
        halves = np.array(raw[data + start : data + end].view("<u2"), np.uint32)
        return (halves << 16).view(np.float32).reshape(entry["shape"])

    def interleaved(name, heads):  # llama.cpp rotates neighbouring pairs
        weight = read(name)
        return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)

    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]
    yield "token_embd", read("embed_tokens")
    yield "output_norm", read("norm")
    for number in range(config["num_hidden_layers"]):
        layer, block = f"layers.{number}.", f"blk.{number}."
        gate, up = np.split(read(layer + "shared_mlp.input_linear"), 2)
        yield block + "attn_norm", read(layer + "input_layernorm")
        yield block + "attn_q", interleaved(layer + "self_attn.q_proj", heads)
        yield block + "attn_k", interleaved(layer + "self_attn.k_proj", key_heads)
        yield block + "attn_v", read(layer + "self_attn.v_proj")
        yield block + "attn_output", read(layer + "self_attn.o_proj")
        yield block + "ffn_norm", read(layer + "post_attention_layernorm")
        yield block + "ffn_gate", gate
        yield block + "ffn_up", up
        yield block + "ffn_down", read(layer + "shared_mlp.output_linear")


def convert(folder, path):
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(path, "granite")
    add_settings(writer, config)
    add_tokenizer(writer, config, folder)
    for name, weight in tensors(config, folder):
        kind = gguf.GGMLQuantizationType["Q8_0" if weight.ndim == 2 else "F32"]
        packed = gguf.quants.quantize(np.ascontiguousarray(weight), kind)
        writer.add_tensor(f"{name}.weight", packed, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    convert(*map(Path, sys.argv[1:]))
