"""examples/llm. tests/test_hosts.py builds it, and runs these in the environment that has transformers and gguf."""

import json
import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import ckgen
import gguf
import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from models import Type, settings_of, tensors_of, tokenizer_of, write

ROOT = Path(__file__).resolve().parents[2]
LLM, RIVAL, MODEL = os.environ["LLM"], os.environ["RIVAL"], "HuggingFaceTB/SmolLM2-135M-Instruct"
FORMATS = re.findall(r"^record (\w+)", (ROOT / "specs/ggml.ck").read_text(), re.MULTILINE)
TEXT = """The river rose in the night, and by morning the lower road was under water. The farmer moved his sheep to the
hill, and then walked to the village to ask whether the bridge would hold. Nobody could tell him, so he went to see.
It was a stone bridge of three arches, built in 1820, and the water had already closed two of them. Branches and fence
posts were piling up against the third. He fetched a rope and two neighbours, and they spent the afternoon dragging the
wood clear. At dusk the rain stopped. By Tuesday the road was dry again, and the council sent a man with a notebook."""


def call(*words, status=0, **settings):
    done = subprocess.run([str(word) for word in words], capture_output=True, check=False, timeout=600, **settings)
    assert status in (None, done.returncode), done.stderr[-2000:]
    return done


def read_logits(done):
    return np.array([np.array(line.split(), np.float32) for line in done.stdout.splitlines()])


def logits(path, prompt, tokens, threads=2):
    return read_logits(call(LLM, "logits", path, "-t", threads, "-p", prompt, *tokens))


def true_logits(model, prompt, tokens):
    with torch.no_grad():
        return model(torch.tensor([list(tokens)])).logits[0, prompt - 1 :].numpy()


def distance(got, wanted):
    """The median over the positions. A shift of all the logits of one changes no probability."""
    return np.median((got - wanted).std(-1) / wanted.std(-1))


def quantise(source, target, kind, *options):
    call(Path(sys.prefix) / "bin/llama-quantize", *options, source, target, kind, 1)
    return target


def test_decoders_agree_with_the_gguf_package():
    random, compared = np.random.default_rng(0), set()
    for name in FORMATS:
        kind = Type[name.upper()]
        length, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = random.integers(0, 256, (256, size), np.uint8)
        try:
            with np.errstate(all="ignore"):
                wanted = gguf.dequantize(blocks, kind)
        except NotImplementedError:
            continue
        text = f"""import "ggml.ck"
        kernel f[N](in w: {name}[N], out y: f32[N, {length}]) {{ y[n, i] = {name}_value(w[n], i) }}"""
        np.testing.assert_array_equal(ckgen.parse(text)["f"](blocks), wanted, name)
        compared.add(name)
    assert set(FORMATS) - compared <= {"q8_K", "q1_0"}  # which it cannot decode; test_library.py has ggml's own


# Seeded models --------------------------------------------------------------------------------------------------------


def seeded(**changes):
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(**sizes | {"vocab_size": 203, "num_hidden_layers": 2} | changes)
    model = transformers.LlamaForCausalLM(config).eval()
    for each in model.parameters():
        torch.nn.init.normal_(each, *((0, each.shape[-1] ** -0.5) if each.dim() > 1 else (1, 0.1)))
    return model, settings_of(config) | {"tokenizer_model": "none", "vocab_size": config.vocab_size}


def draw_tokens(count):
    return np.random.default_rng(count).integers(0, 203, count)


def test_prompts_of_several_batches_and_any_number_of_threads(tmp_path):
    model, settings = seeded()
    path, tokens = write(tmp_path / "model.gguf", settings, tensors_of(model)), draw_tokens(600)
    for prompt in (1, 3, 257, 595):
        got = logits(path, prompt, tokens[: prompt + 5])
        assert distance(got, true_logits(model, prompt, tokens[: prompt + 5])) < 2e-3  # the caches are f16
    np.testing.assert_array_equal(logits(path, 595, tokens, threads=1), got)


def test_odd_heads_a_tied_embedding_and_a_stretched_context(tmp_path):
    rope = {"rope_type": "linear", "rope_theta": 500.0, "factor": 3.0}
    sizes = {"hidden_size": 39, "intermediate_size": 7, "num_attention_heads": 3, "num_key_value_heads": 1}
    model, settings = seeded(**sizes, head_dim=10, tie_word_embeddings=True, rope_parameters=rope)
    settings |= {"rope_scaling_type": gguf.RopeScalingType.LINEAR, "rope_scaling_factor": 2.0}
    tensors, tokens = tensors_of(model) | {"rope_freqs.weight": np.full(5, 1.5, np.float32)}, draw_tokens(40)
    got = logits(write(tmp_path / "model.gguf", settings, tensors), 37, tokens)
    assert distance(got, true_logits(model, 37, tokens)) < 2e-3


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q8_0", "Q4_0", "Q5_0", "IQ4_NL", "Q4_K", "Q5_K", "Q6_K"])
def test_each_format_gives_the_logits_of_its_decoded_weights(tmp_path, kind):
    model, settings = seeded()
    whole = write(tmp_path / "whole.gguf", settings, tensors_of(model))
    path, tokens = quantise(whole, tmp_path / "model.gguf", kind, "--pure"), draw_tokens(40)
    stored = gguf.GGUFReader(path).tensors
    assert {each.tensor_type for each in stored} == {Type.F32, Type[kind]}
    decoded = {each.name: gguf.dequantize(each.data, each.tensor_type) for each in stored}
    wanted = logits(write(tmp_path / "decoded.gguf", settings, decoded), 37, tokens)
    # Rounding activations to 8 bits costs about 0.007 in each product.
    assert distance(logits(path, 37, tokens), wanted) < (1e-3 if "F16" in kind else 0.04)


def test_bench_prints_two_rates(tmp_path):
    model, settings = seeded()
    path = write(tmp_path / "model.gguf", settings, tensors_of(model))
    assert set(json.loads(call(LLM, "bench", path, "-t", 1, "-p", 5, "-n", 2).stdout)) == {"prefill", "decode"}


def test_a_file_that_cannot_be_run_is_refused_with_its_cause(tmp_path):
    model, settings = seeded()
    tensors, path = tensors_of(model), tmp_path / "model.gguf"
    whole, up = write(path, settings, tensors).read_bytes(), "blk.1.ffn_up.weight"

    def refuses(cause, *words):
        said = call(LLM, "logits", path, *words or [1], status=1)
        assert cause in said.stderr.decode() and not said.stdout

    refuses("token 203 is not among the model's 203", 203)
    for cause, content in [
        ("not a GGUF file", b""),
        ("not a GGUF file", b"GGML" + whole[4:]),
        ("version 4", whole[:4] + b"\4" + whole[5:]),
        ("its head goes past its end", whole[:300]),
        ("output.weight goes past its end", whole[:-100]),
    ]:
        path.write_bytes(content)
        refuses(cause)
    for cause, own_settings, own_tensors in [
        ("lacks the tensor " + up, settings, {name: each for name, each in tensors.items() if name != up}),
        (up + " is 511 by 256", settings, tensors | {up: tensors[up][1:]}),
        ("type 16, which is not", settings, tensors | {up: (np.zeros((512, 66), np.uint8), Type.IQ2_XXS)}),
        ("blk.0.attn_q.bias is not supported", settings, tensors | {"blk.0.attn_q.bias": tensors[up][0]}),
        ("lacks the setting llama.block_count", {n: v for n, v in settings.items() if n != "block_count"}, tensors),
        ("head_count_kv is 0", settings | {"head_count_kv": 0}, tensors),
        ("'yarn' is not supported", settings | {"rope_scaling_type": gguf.RopeScalingType.YARN}, tensors),
    ]:
        write(path, own_settings, own_tensors)
        refuses(cause)
    write(path, settings, tensors, "qwen2")
    refuses("'qwen2' is not supported")
    path.unlink()
    refuses("cannot open")


def test_no_damage_to_a_head_crashes_it(tmp_path):
    model, settings = seeded(hidden_size=32, intermediate_size=32, num_hidden_layers=1)
    path, random = write(tmp_path / "model.gguf", settings, tensors_of(model)), np.random.default_rng(0)
    whole, head = path.read_bytes(), gguf.GGUFReader(path).data_offset
    for _ in range(150):
        damaged = bytearray(whole)
        damaged[random.integers(head)] = random.choice([0, 1, 127, 255, random.integers(256)])
        path.write_bytes(damaged)
        done = call(LLM, "logits", path, "-t", 1, 1, status=None)
        assert done.returncode == 0 or (done.returncode == 1 and done.stderr.startswith(b"llm: "))


# A trained model ------------------------------------------------------------------------------------------------------


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The model, its folder and its file; or a seeded model with no folder."""
    try:
        folder = huggingface_hub.snapshot_download(
            MODEL, allow_patterns=["*.json", "*.safetensors"], ignore_patterns="*/*"
        )
    except (OSError, huggingface_hub.errors.HfHubHTTPError) as error:
        warnings.warn(f"seeded weights stand in for {MODEL}: {error}", stacklevel=1)
        folder, (model, settings) = None, seeded()
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
        settings = settings_of(model.config) | tokenizer_of(folder)
    return model, folder, write(tmp_path_factory.mktemp("trained") / "whole.gguf", settings, tensors_of(model))


def test_logits_are_as_near_to_those_of_f32_weights_as_llama_cpps(trained, tmp_path):
    model, folder, whole = trained
    tokens = transformers.AutoTokenizer.from_pretrained(folder).encode(TEXT) if folder else draw_tokens(120)
    prompt = len(tokens) // 3
    wanted = true_logits(model, prompt, tokens)
    assert distance(logits(whole, prompt, tokens), wanted) < 2e-3
    for kind in ["Q8_0", "Q4_K_M"]:
        path = quantise(whole, tmp_path / "model.gguf", kind)
        ours = distance(logits(path, prompt, tokens), wanted)
        theirs = distance(read_logits(call(RIVAL, path, prompt, *tokens)), wanted)
        print(f"{kind}: {ours:.4f} against llama.cpp's {theirs:.4f}")
        assert ours < 1.1 * theirs  # each rounds its activations, which scatters the figure by some percent


def test_chat_remembers_what_it_was_told(trained):
    _, folder, path = trained
    if not folder:
        assert b"has no tokenizer" in call(LLM, "chat", path, input=b"", status=1).stderr
        return
    said = call(LLM, "chat", path, "-n", 12, input=b"What is the capital of France?\r\nAnd that of Italy?\n").stdout
    assert re.search(b"Paris.*\n.*Rome", said, re.DOTALL), said
