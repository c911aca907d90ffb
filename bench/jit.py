"""The section `runtime`: how soon the JIT gives a kernel, how fast that runs, and what calls and threads cost."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from statistics import median

import numpy as np
from race import WORKLOADS
from runner import Runner
from table import Figures, Table
from timing import Timings
from toolchain import CC, Failure, Toolchain, run
from trial import Timer, Trial
from workload import BENCH, Workload

Measure = Callable[[Runner, Workload], Figures]
THREADED = [
    "silu/cache",
    "dt_gate/cache",
    "silu/memory",
    "wkv7/decode",
    "wkv7/prefill",
    "selective_scan/prefill",
    "matmul/large",
]
# Sizes are fixed by defines, or else free until the call.
STARTED = {"rmsnorm/cache": ["fixed", "free"], "wkv7/prefill": ["fixed", "free"], "matmul/large": ["free"]}
MOST_ROUNDS = 7  # of compiling


def build(toolchain: Toolchain, source: str, *flags: str) -> Path:
    """Against the runtime that lies beside ckgen."""
    product, folder = toolchain.folder / Path(source).stem, Path(toolchain.ckgen).resolve().parent
    headers = [f"-I{BENCH.parent / name}" for name in ("gen", "runtime")]
    if not product.exists():
        linking = [f"-L{folder}", f"-Wl,-rpath,{folder}", "-lckrt"]
        run(*CC, "-O2", *flags, *headers, BENCH / source, "-o", product, *linking)
    return product


@cache
def caller(toolchain: Toolchain) -> ctypes.CDLL:
    library = ctypes.CDLL(str(build(toolchain, "prepared.c", "-shared", "-fPIC")))
    library.last_error.restype = ctypes.c_char_p
    library.prepare.restype = ctypes.c_void_p
    library.repeat.restype = ctypes.c_double
    return library


@contextmanager
def prepared(toolchain: Toolchain, trial: Trial, jit: bool = True, threads: int = 1) -> Iterator[Timer]:
    library, kernel = caller(toolchain), trial.kernel
    sizes = (ctypes.c_int64 * len(trial.sizes))(*trial.sizes)
    call = ctypes.c_void_p(library.prepare(bytes(kernel.spec), kernel.name.encode(), jit, sizes, threads))
    if not call:
        raise Failure(library.last_error().decode())
    scalar = np.array(trial.scalar, np.float32)
    addresses = [trial.buffers.get(name, scalar).ctypes.data for name in kernel.parameters.split()]
    arguments = (ctypes.c_void_p * len(addresses))(*addresses)
    try:
        yield trial.checked("the runtime", lambda calls: library.repeat(call, arguments, ctypes.c_int64(calls)))
    finally:
        library.release(call)


def first_kernel(runner: Runner, workload: Workload, sizes_are: str) -> Figures:
    program, kernel = build(runner.toolchain, "first_kernel.c"), workload.kernel
    sizes = [word for pair in zip(kernel.sizes.split(), map(str, workload.sizes)) for word in pair]

    def milliseconds(engine: str, folder: str | Path) -> float:
        return 1000 * float(run(program, engine, folder, kernel.spec, kernel.name, sizes_are, *sizes))

    folders = [runner.toolchain.folder / "cache" / workload.name / sizes_are / str(at) for at in range(MOST_ROUNDS)]
    rounds = [
        (milliseconds("cc", ""), milliseconds("jit", folder), milliseconds("jit", folder))
        for folder in folders[: runner.rounds]
    ]
    times = dict(zip(["cc -O2, ms", "cold, ms", "cached, ms"], map(median, zip(*rounds))))
    return times | {name: median(turn[0] / turn[at] for turn in rounds) for at, name in [(1, "cold"), (2, "cached")]}


def jit_speed(runner: Runner, workload: Workload) -> Figures:
    trial = Trial(runner.toolchain, workload)
    direct = trial.timer("generated C", runner.toolchain.generated(workload.kernel))
    with prepared(runner.toolchain, trial) as jit:
        timings = Timings({"C": direct, "JIT": jit}, runner.rounds)
    return {f"{name}, µs": timings.microseconds(name) for name in ("C", "JIT")} | {"speed": timings.speed("JIT", "C")}


def call_cost(runner: Runner, workload: Workload) -> Figures:
    trial = Trial(runner.toolchain, workload)
    direct = trial.timer("generated C", runner.toolchain.generated(workload.kernel))
    with prepared(runner.toolchain, trial, threads=2) as jit, prepared(runner.toolchain, trial, False, 2) as built:
        timings = Timings({"direct": direct, "JIT": jit, "C compiler": built}, runner.rounds)
    costs = {name: timings.speed("direct", name) for name in ("JIT", "C compiler")}
    return {"direct, µs": timings.microseconds("direct")} | costs


def two_threads(runner: Runner, workload: Workload) -> Figures:
    trial = Trial(runner.toolchain, workload)
    with prepared(runner.toolchain, trial) as one, prepared(runner.toolchain, trial, threads=2) as two:
        timings = Timings({"one": one, "two": two}, runner.rounds)
    times = {f"{name}, µs": timings.microseconds(name) for name in ("one", "two")}
    return times | {"gain": timings.speed("two", "one")}


def runtime(runner: Runner) -> None:
    if not Path(runner.toolchain.ckgen).resolve().with_name("ckgen-llvm.so").exists():
        print("\nruntime: left out, as ckgen was built without LLVM.")
        return

    def fill(table: Table, measure: Measure, *names: str) -> None:
        chosen = [each for each in WORKLOADS if each.name in names or not names]
        runner.fill(table, [(each.name, each.describe(), partial(measure, runner, each)) for each in chosen])

    caption = "A new process's time to its first prepared call, then how many times as quick the JIT is as `cc -O2`."
    columns = ["cc -O2, ms", "cold, ms", "cached, ms", "cold", "cached"]
    starts = [
        (each.name, f"{each.describe()}, {sizes_are}", partial(first_kernel, runner, each, sizes_are))
        for each in WORKLOADS
        for sizes_are in STARTED.get(each.name, [])
    ]
    runner.fill(Table("start", caption, columns), starts)
    caption = "The speed of the JIT's code, with the generated C as 1."
    fill(Table("jit", caption, ["C, µs", "JIT, µs", "speed"], "speed"), jit_speed)
    caption = "The time of a prepared call with a pool, for each engine, with a direct call of the generated C as 1."
    fill(Table("call", caption, ["direct, µs", "JIT", "C compiler"]), call_cost, "rmsnorm/row")
    if len(os.sched_getaffinity(0)) > 1:
        table = Table("threads", "The JIT's code on one thread and on two.", ["one, µs", "two, µs", "gain"])
        fill(table, two_threads, *THREADED)
