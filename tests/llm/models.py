"""Writes transformers' Llamas as GGUF files."""

import json
from pathlib import Path

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType


def settings_of(config):
    return {
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "head_count": config.num_attention_heads,
        "head_count_kv": config.num_key_value_heads,
        "key_length": config.head_dim,
        "value_length": config.head_dim,
        "block_count": config.num_hidden_layers,
        "layer_norm_rms_eps": config.rms_norm_eps,
        "rope_freq_base": config.rope_parameters["rope_theta"],
    }


def tensors_of(model):
    """GGUF has the two members of a rotary pair side by side, and transformers has them half a head apart."""
    config, tensors = model.config, {}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        values = parameter.detach().float().numpy()
        if "q_proj" in name or "k_proj" in name:
            values = values.reshape(-1, 2, config.head_dim // 2, values.shape[-1]).swapaxes(1, 2).reshape(values.shape)
        tensors[names.get_name(name, try_suffixes=(".weight",))] = values
    return tensors


def tokenizer_of(folder):
    tokenizer = json.loads((Path(folder) / "tokenizer.json").read_text())
    settings = json.loads((Path(folder) / "tokenizer_config.json").read_text())
    numbers, special = tokenizer["model"]["vocab"], {each["id"] for each in tokenizer["added_tokens"]}
    kinds = [gguf.TokenType.CONTROL if at in special else gguf.TokenType.NORMAL for at in range(len(numbers))]
    return {
        "tokenizer_model": "gpt2",
        "tokenizer_pre": "smollm",
        "token_list": sorted(numbers, key=numbers.get),
        "token_types": kinds,
        "token_merges": [each if isinstance(each, str) else " ".join(each) for each in tokenizer["model"]["merges"]],
        "eos_token_id": numbers[settings["eos_token"]],
        "add_bos_token": False,
        "chat_template": settings["chat_template"],
    }


def write(path, settings, tensors, architecture="llama"):
    """A tensor is an array of reals, or its bytes and their type."""
    file = gguf.GGUFWriter(path, architecture)
    for name, value in settings.items():
        getattr(file, f"add_{name}")(value)
    for name, values in tensors.items():
        stored, kind = values if isinstance(values, tuple) else (np.ascontiguousarray(values), None)
        file.add_tensor(name, stored, raw_dtype=kind)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
    return path
