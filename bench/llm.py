"""The section `llm`: examples/llm against llama.cpp, on a whole model of seeded weights."""

import ctypes
import json
import shlex
import shutil
import time
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from runner import Runner
from table import Figures, Table
from toolchain import CC, Failure, run
from workload import BENCH

MIXES = ("Q4_0", "Q4_K_M", "Q8_0")
WIDTH, HIDDEN, HEADS, CACHED_HEADS, LAYERS, VOCABULARY = (
    2048,
    8192,
    32,
    8,
    4,
    32000,
)  # a quarter of Llama 3.2 1B's layers
PROMPT, TOKENS, MOST_ROUNDS = 512, 32, 3
SILENCE = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(lambda *_: None)


@cache
def library() -> Any:
    llama = import_module("llama_cpp")
    llama.llama_log_set(SILENCE, None)
    llama.llama_backend_init()
    return llama


@cache
def build(folder: Path, ckgen: str) -> Path:
    """The example needs an installation, so the benchmark makes one of its own."""
    prefix, tree = folder / "prefix", Path(shutil.which(ckgen) or ckgen).absolute().parent
    run("make", "-C", tree, "install", f"prefix={prefix}", "DESTDIR=")
    source = folder / "llm"
    shutil.copytree(BENCH.parent / "examples/llm", source)
    run("make", "-BC", source, f"CKGEN_PREFIX={prefix}", f"LLAMA={prefix}", f"CC={shlex.join(CC)}")
    return source / "llm"


@cache
def write_model(folder: Path, mix: str) -> Path:
    path, gguf = folder / f"{mix}.gguf", import_module("gguf")
    if mix != "F16":
        settings = library().llama_model_quantize_default_params()
        settings.ftype = gguf.LlamaFileType[f"MOSTLY_{mix}"]
        if library().llama_model_quantize(bytes(write_model(folder, "F16")), bytes(path), ctypes.byref(settings)):
            raise Failure(f"llama.cpp cannot quantise to {mix}")
        return path
    file, random, keys = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0), WIDTH // HEADS * CACHED_HEADS
    file.add_tokenizer_model("none")
    file.add_layer_norm_rms_eps(1e-5)
    counts = {"context_length": 4096, "embedding_length": WIDTH, "feed_forward_length": HIDDEN, "block_count": LAYERS}
    counts |= {"attention.head_count": HEADS, "attention.head_count_kv": CACHED_HEADS, "vocab_size": VOCABULARY}
    for name, count in counts.items():
        file.add_uint32(f"llama.{name}", count)

    def add_matrix(name: str, rows: int, columns: int = WIDTH) -> None:
        file.add_tensor(f"{name}.weight", (random.normal(size=(rows, columns)) / columns**0.5).astype(np.float16))

    add_matrix("token_embd", VOCABULARY)
    for layer in range(LAYERS):
        for name, rows in {"attn_q": WIDTH, "attn_k": keys, "attn_v": keys, "attn_output": WIDTH}.items():
            add_matrix(f"blk.{layer}.{name}", rows)
        add_matrix(f"blk.{layer}.ffn_gate", HIDDEN)
        add_matrix(f"blk.{layer}.ffn_up", HIDDEN)
        add_matrix(f"blk.{layer}.ffn_down", WIDTH, HIDDEN)
    for name in ["output", *(f"blk.{layer}.{part}" for layer in range(LAYERS) for part in ("attn", "ffn"))]:
        file.add_tensor(f"{name}_norm.weight", np.ones(WIDTH, np.float32))
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
    return path


def time_rival(model: Any, threads: int, has_flash_attention: bool) -> Figures:
    llama, tokens = library(), (ctypes.c_int32 * PROMPT)(*range(1, PROMPT + 1))
    settings = llama.llama_context_default_params()
    settings.n_ctx, settings.flash_attn_type = PROMPT + TOKENS, int(has_flash_attention)
    settings.n_threads = settings.n_threads_batch = threads
    context = llama.llama_init_from_model(model, settings)

    def seconds_for(batches: list[int]) -> float:
        start = time.perf_counter()
        if any(llama.llama_decode(context, llama.llama_batch_get_one(tokens, count)) for count in batches):
            raise Failure("llama.cpp refused a batch")
        llama.llama_synchronize(context)
        return time.perf_counter() - start

    seconds_for([1])
    llama.llama_memory_clear(llama.llama_get_memory(context), True)
    rates = {"prefill": PROMPT / seconds_for([PROMPT]), "decode": TOKENS / seconds_for([1] * TOKENS)}
    llama.llama_free(context)
    return rates


def measure(runner: Runner, mix: str, threads: int) -> Figures:
    folder, llama = runner.toolchain.folder, library()
    program, path = build(folder, str(runner.toolchain.ckgen)), write_model(folder, mix)
    model, rounds = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params()), []
    for _ in range(min(runner.rounds, MOST_ROUNDS)):
        rivals = [time_rival(model, threads, flash) for flash in (False, True)]
        ours = json.loads(run(program, "bench", path, *f"-t {threads} -p {PROMPT} -n {TOKENS}".split()))
        rounds.append({f"{step}, tokens/s": ours[step] for step in ours})
        rounds[-1] |= {step: ours[step] / max(rival[step] for rival in rivals) for step in ours}
        rounds[-1]["GB/s"] = ours["decode"] * path.stat().st_size / 1e9
    llama.llama_model_free(model)
    return {name: median(each[name] for each in rounds) for name in rounds[0]}


def llm(runner: Runner) -> None:
    if not (find_spec("llama_cpp") and find_spec("gguf")):
        print("\nllm: left out, as it needs the packages llama-cpp-python and gguf.")
        return
    jobs = [
        (f"llm/{mix}/{threads}", f"{threads} thread{'s' * (threads > 1)}", partial(measure, runner, mix, threads))
        for mix in MIXES
        for threads in (1, 2)
    ]
    caption = "ckgen's rates, then its speed with llama.cpp as 1, and the rate at which decoding reads the weights."
    columns = ["prefill, tokens/s", "decode, tokens/s", "prefill", "decode", "GB/s"]
    runner.fill(Table("llm", caption, columns, ["prefill", "decode"]), jobs)
