"""The section `quantised`: a linear layer in each of ggml's formats, against ggml's fastest way to multiply it."""

import ctypes
from collections.abc import Callable, Iterable
from ctypes import c_int64, c_void_p
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
from ggml_rival import Ggml, find_library
from runner import Runner
from table import Figures, Table
from timing import Timings
from toolchain import BEST_TARGET, COUNTER, TIME_UNIT, Failure, Toolchain, run
from trial import Timer, placed
from workload import BENCH, Array

FORMATS = "q4_0 q4_1 q5_0 q5_1 q8_0 iq4_nl mxfp4 q2_K q3_K q4_K q5_K q6_K iq4_xs tq2_0 tq1_0 q1_0 nvfp4".split()
# Tokens, rows and their length. The first stays in the second cache, and no cache holds the second.
SHAPES = {"cache": (1, 384, 2048), "memory": (1, 65536, 4096), "batch": (4, 2048, 2048), "prompt": (256, 2048, 2048)}
if COUNTER:  # Caches do not change a count.
    del SHAPES["memory"]
DISTINCT_ROWS = 67  # quantising is slow, so the rows repeat
TOLERANCE = 0.06  # of a typical result, which rounding the activations to 8 bits accounts for
PLAIN, PACKED = "plain", "packed"
LAST_COLUMN = "ggml, not repacked" if COUNTER else "GB/s"
LINEAR = """import "decoder.ck"
import "ggml.ck"
kernel {name}_{layout}[M, N, B](in w: {name}[N, B] {word}, in x: f32[M, B, {length}], out y: f32[M, N]) {{
  let q, step = round_to_8_bits(x)
  y[m, n] = sum(b: step[m, b] * {name}_dot(w[n, b], q[m, b]))
}}"""


def load(runner: Runner, kernel: str, text: str) -> ctypes.CDLL:
    folder = runner.toolchain.folder / "quantised" / kernel
    if not folder.exists():
        folder.mkdir(parents=True)
        (folder / "kernel.ck").write_text(text)
        run(runner.toolchain.ckgen, folder / "kernel.ck", "-I", BENCH, "-k", kernel, "-t", BEST_TARGET, "-o", folder)
    return runner.toolchain.library(folder / "kernel.c", "-O2")


def bind(library: ctypes.CDLL, kernel: str, arrays: Iterable[Array], sizes: Iterable[int]) -> Callable[[], object]:
    """Calls the kernel once, and gives what calls it again."""
    call = partial(library[f"ck_{kernel}"], *(c_void_p(array.ctypes.data) for array in arrays), *map(c_int64, sizes))
    if status := call():
        raise Failure(f"{kernel} returned {status}")
    return call


def pack(library: ctypes.CDLL, kernel: str, w: Array, blocks: int) -> Array:
    sizes, measure = (c_int64(len(w)), c_int64(blocks)), getattr(library, f"ck_{kernel}_packed_bytes_w")
    measure.restype = c_int64
    packed = placed(np.empty(measure(*sizes), np.uint8), 0, aligned=True)
    library[f"ck_{kernel}_pack_w"](c_void_p(w.ctypes.data), *sizes, c_void_p(packed.ctypes.data), c_int64(packed.size))
    return packed


def timer_of(toolchain: Toolchain, call: Callable[[], object]) -> Timer:
    def seconds(calls: int) -> float:
        start: float = toolchain.timer.now()
        for _ in range(calls):
            call()
        return float(toolchain.timer.now() - start) / calls

    return seconds


def measure(runner: Runner, ggml: Ggml, name: str, shape: tuple[int, int, int]) -> Figures:
    (tokens, rows, length), gguf = shape, import_module("gguf")
    kind = gguf.GGMLQuantizationType[name.upper()]
    blocks, random = length // gguf.GGML_QUANT_SIZES[kind][0], np.random.default_rng(0)
    distinct = ggml.quantise(kind, random.standard_normal((DISTINCT_ROWS, length), np.float32))
    w, x = distinct[np.arange(rows) % DISTINCT_ROWS], random.standard_normal((tokens, length), np.float32)
    y = np.empty((tokens, rows), np.float32)
    calls = {"ggml": ggml.product(ggml.tensor(kind, w, length), x, y)}
    wanted = y.copy()

    def add(contender: str, call: Callable[[], object]) -> None:
        calls[contender] = call
        if not np.abs(y - wanted).max() <= TOLERANCE * wanted.std():
            raise Failure(f"{contender} differs from ggml by {np.abs(y - wanted).max():.3g}")
        y.fill(np.nan)

    if repacked := ggml.tensor(kind, w, length, repacks=True):
        add("repacked", ggml.product(repacked, x, y))
    buffers = []  # A call has only the address.
    for layout, word in (PLAIN, ""), (PACKED, "packed"):
        kernel = f"{name}_{layout}"
        library = load(runner, kernel, LINEAR.format(name=name, layout=layout, word=word, length=length // blocks))
        buffers.append(pack(library, kernel, w, blocks) if word else w)
        add(layout, bind(library, kernel, (buffers[-1], x, y), (tokens, rows, blocks)))
    timings = Timings({contender: timer_of(runner.toolchain, call) for contender, call in calls.items()}, runner.rounds)
    ggml.free_buffers()
    rival = min(calls.keys() - {PLAIN, PACKED}, key=timings.microseconds)
    speeds = {contender: timings.speed(contender, rival) for contender in (PLAIN, PACKED)}
    last = timings.speed("ggml", rival) if COUNTER else w.nbytes / timings.microseconds(PACKED) / 1e3
    return {f"ggml, {TIME_UNIT}": timings.microseconds(rival), **speeds, LAST_COLUMN: last}


def quantised(runner: Runner) -> None:
    path = find_library()
    if not path or not find_spec("gguf"):
        print("\nquantised: left out, as it needs the packages llama-cpp-python and gguf.")
        return
    ggml = Ggml(path)
    jobs = [
        (f"{name}/{label}", "M={} N={} K={}".format(*shape), partial(measure, runner, ggml, name, shape))
        for name in FORMATS
        for label, shape in SHAPES.items()
    ]
    last = "that of ggml on the file's own layout" if COUNTER else "the rate at which it reads packed weights"
    caption = f"The time of ggml's fastest path, ckgen's speed with that as 1, and {last}."
    runner.fill(Table("quantised", caption, [f"ggml, {TIME_UNIT}", PLAIN, PACKED, LAST_COLUMN], [PLAIN, PACKED]), jobs)
