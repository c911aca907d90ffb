"""The section `decoder`: attention, experts and top-k, against ggml's fastest way to do each."""

from collections.abc import Callable
from functools import partial

import numpy as np
from ggml_rival import F16, F32, I32, Ggml, find_library
from quantised import DISTINCT_ROWS, bind, load, timer_of
from runner import Runner
from table import Figures, Table
from timing import Timings
from toolchain import Failure
from workload import BENCH, Array

Calls = dict[str, Callable[[], object]]
Race = tuple[list[Array], Calls, Array]  # ckgen's inputs, the rivals, and what the last of those gives
Q4_K, BLOCK = 12, 256
OURS = "ckgen"


def normal(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def attention(ggml: Ggml, tokens: int, keys: int, groups: int, sharers: int, size: int) -> Race:
    q, (k, v) = normal(tokens, groups * sharers, size), normal(2, groups, keys, size).astype(np.float16)
    mask = np.where(np.arange(keys) <= keys - tokens + np.arange(tokens)[:, None], 0, -np.inf).astype(np.float16)
    query, key, masked = ggml.tensor(F32, q.swapaxes(0, 1).copy()), ggml.tensor(F16, k), ggml.tensor(F16, mask)
    y, scale, context = np.empty_like(q), size**-0.5, ggml.context()
    flash = ggml("ggml_flash_attn_ext", context, query, key, ggml.tensor(F16, v), masked, scale, 0.0, 0.0)
    calls = {"flash": ggml.compute(context, flash, y)}
    context = ggml.context()
    weights = ggml("ggml_soft_max_ext", context, ggml("ggml_mul_mat", context, key, query), masked, scale, 0.0)
    mixed = ggml("ggml_mul_mat", context, ggml.tensor(F16, v.swapaxes(1, 2).copy()), weights)
    by_token = ggml("ggml_cont", context, ggml("ggml_permute", context, mixed, 0, 2, 1, 3))
    return [q, k, v], calls | {"plain": ggml.compute(context, by_token, y)}, y


def experts(ggml: Ggml, tokens: int, used: int, count: int, rows: int, blocks: int) -> Race:
    distinct = ggml.quantise(Q4_K, normal(DISTINCT_ROWS, blocks * BLOCK))
    w, x = distinct[np.arange(count * rows).reshape(count, rows) % DISTINCT_ROWS], normal(tokens, 1, blocks * BLOCK)
    picks = np.argsort(normal(tokens, count))[:, :used].astype(np.int32)
    y, calls = np.empty((tokens, used, rows), np.float32), {}
    for name, repacks in ("plain", False), ("repacked", True):
        if weights := ggml.tensor(Q4_K, w, blocks * BLOCK, repacks):
            context = ggml.context()
            product = ggml("ggml_mul_mat_id", context, weights, ggml.tensor(F32, x), ggml.tensor(I32, picks))
            calls[name] = ggml.compute(context, product, y)
    return [w, picks, x], calls, y


def top(ggml: Ggml, count: int, taken: int) -> Race:
    x, y, context = normal(count), np.empty(taken, np.int32), ggml.context()
    return [x], {"plain": ggml.compute(context, ggml("ggml_top_k", context, ggml.tensor(F32, x), taken), y)}, y


ROWS: list[tuple[Callable[..., Race], str, str, tuple[int, ...]]] = [
    (attention, "token", "T L G R D", (1, 1000, 8, 4, 64)),
    (attention, "token_long", "T L G R D", (1, 16000, 2, 7, 128)),
    (attention, "draft", "T L G R D", (5, 3000, 8, 3, 128)),
    (attention, "prompt", "T L G R D", (700, 700, 4, 1, 80)),
    (attention, "prompt_long", "T L G R D", (200, 6000, 2, 4, 128)),
    (experts, "token", "T U E N B", (1, 8, 64, 768, 8)),
    (experts, "prompt", "T U E N B", (300, 8, 64, 768, 8)),
    (top, "vocabulary", "N K", (128256, 40)),
    (top, "many", "N K", (32000, 1000)),
]


def measure(runner: Runner, ggml: Ggml, prepare: Callable[..., Race], sizes: tuple[int, ...]) -> Figures:
    kernel, (inputs, calls, wanted) = prepare.__name__, prepare(ggml, *sizes)
    y = np.empty_like(wanted)
    calls[OURS] = bind(load(runner, kernel, (BENCH / "decoder.ck").read_text()), kernel, [*inputs, y], sizes)
    # ggml gives the greatest in no order, and rounds activations to 8 or 16 bits.
    if not (set(y) == set(wanted) if y.dtype == np.int32 else np.abs(y - wanted).max() <= 0.06 * wanted.std()):
        raise Failure("the results differ from ggml's")
    timings = Timings({name: timer_of(runner.toolchain, call) for name, call in calls.items()}, runner.rounds)
    ggml.free_buffers()
    rival = min(calls.keys() - {OURS}, key=timings.microseconds)
    times = {"ckgen, µs": timings.microseconds(OURS), "ggml, µs": timings.microseconds(rival)}
    return times | {"speed": timings.speed(OURS, rival)}


def decoder(runner: Runner) -> None:
    path = find_library()
    if not path:
        print("\ndecoder: left out, as it needs the package llama-cpp-python.")
        return
    ggml = Ggml(path)
    jobs = [
        (
            f"{prepare.__name__}/{label}",
            " ".join(f"{name}={size}" for name, size in zip(names.split(), sizes)),
            partial(measure, runner, ggml, prepare, sizes),
        )
        for prepare, label, names, sizes in ROWS
    ]
    caption = "ckgen's speed, with ggml's fastest way as 1."
    runner.fill(Table("decoder", caption, ["ckgen, µs", "ggml, µs", "speed"], "speed"), jobs)
