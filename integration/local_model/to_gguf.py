"""Download a SmolLM2 model and write it as GGUF: `python to_gguf.py NAME FILE`.

llama.cpp's own converter is not in its conda package, and needs torch. This one knows only this family of models.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
import safetensors
from huggingface_hub import hf_hub_download

ARCHITECTURE = gguf.MODEL_ARCH.LLAMA
# llama.cpp is fastest on a CPU with 8-bit weights, which change the replies very little.
WEIGHTS = gguf.GGMLQuantizationType.Q8_0


def add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, tokenizer, settings):
    ids, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(ids[settings["bos_token"]])
    writer.add_eos_token_id(ids[settings["eos_token"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])


def add_weights(writer, content, config):
    names = gguf.get_tensor_name_map(ARCHITECTURE, config["num_hidden_layers"])
    rotated_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in sorted(safetensors.deserialize(content)):
        # numpy has no bfloat16, which is the upper half of a float32.
        assert tensor["dtype"] == "BF16", tensor["dtype"]
        values = (np.frombuffer(tensor["data"], "<u2").astype("<u4") << 16).view("<f4").reshape(tensor["shape"])
        if heads := rotated_heads.get(name.split(".")[-2]):
            # Position encoding rotates pairs of rows. Hugging Face stores a pair half a head apart, and llama.cpp
            # side by side.
            values = values.reshape(heads, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        new_name = names.get_name(name, try_suffixes=[".weight"])
        if values.ndim == 1:
            writer.add_tensor(new_name, values)
        else:
            writer.add_tensor(new_name, gguf.quantize(values, WEIGHTS), raw_dtype=WEIGHTS)


def convert(model, file):
    def download(name):
        return Path(hf_hub_download(model, name, cache_dir=file.parent / "downloads")).read_bytes()

    config = json.loads(download("config.json"))
    writer = gguf.GGUFWriter(file, gguf.MODEL_ARCH_NAMES[ARCHITECTURE])
    add_shape(writer, config)
    add_tokenizer(writer, json.loads(download("tokenizer.json")), json.loads(download("tokenizer_config.json")))
    add_weights(writer, download("model.safetensors"), config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(sys.argv[1], Path(sys.argv[2]))
