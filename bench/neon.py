"""The section `neon`: on Arm, the kernels with a rival in hand_neon.c, also against ggml's operators and plain C."""

from collections.abc import Callable
from ctypes import c_void_p
from functools import partial

import kernels
from ggml_rival import F32, Ggml, find_library
from quantised import timer_of
from runner import Runner
from table import Figures, Table
from timing import Timings
from toolchain import IS_ARM, TIME_UNIT, address
from trial import Trial
from workload import BENCH, Workload

WORKLOADS = [
    kernels.SILU.at("cache", 16, 4096),
    kernels.RMSNORM.at("row", 1, 2048),
    kernels.RMSNORM.at("cache", 16, 4096),
    kernels.SOFTMAX.at("short", 256, 128),
    kernels.SOFTMAX.at("cache", 16, 4096),
    kernels.WKV7.at("decode", 1, 1, 12, 64),
    kernels.WKV7.at("prefill", 1, 64, 4, 64),
    kernels.MATMUL.at("small", 48, 48, 48),
    kernels.MATMUL.at("large", 384, 384, 384),
]


def ggml_operator(ggml: Ggml, trial: Trial) -> Callable[[], object] | None:
    """Checks ggml's form of the kernel and gives what calls it, if it has one with the same layouts."""
    if "x" not in trial.buffers:
        return None
    context, x, y = ggml.context(), ggml.tensor(F32, trial.buffers["x"]), trial.buffers["y"]
    result: c_void_p
    if trial.kernel is kernels.RMSNORM:
        normal = ggml("ggml_rms_norm", context, x, trial.scalar)
        result = ggml("ggml_mul", context, normal, ggml.tensor(F32, trial.buffers["w"]))
    else:
        result = ggml("ggml_silu" if trial.kernel is kernels.SILU else "ggml_soft_max", context, x)
    call = ggml.compute(context, result, y)
    trial.check("ggml", {"y": y})
    return call


def measure(runner: Runner, ggml: Ggml | None, workload: Workload) -> Figures:
    toolchain, kernel = runner.toolchain, workload.kernel
    trial = Trial(toolchain, workload)
    hand = address(toolchain.library(BENCH / "hand_neon.c", "-O2"), f"hand_{kernel.name}")
    rivals = {"by hand": hand, "plain C": toolchain.plain(kernel)}
    timers = {name: trial.timer(name, function) for name, function in rivals.items() if function}
    if ggml and (call := ggml_operator(ggml, trial)):
        timers["ggml"] = timer_of(toolchain, call)
    timings = Timings(timers | {"ckgen": trial.timer("ckgen", toolchain.generated(kernel))}, runner.rounds)
    speeds = {name: timings.speed(name, "ckgen") for name in timers}
    return {f"ckgen, {TIME_UNIT}": timings.microseconds("ckgen"), **speeds, "ckgen / fastest": 1 / max(speeds.values())}


def neon(runner: Runner) -> None:
    if not IS_ARM:
        print("\nneon: left out, as this CPU is not Arm's.")
        return
    path = find_library()
    ggml = Ggml(path) if path else None
    columns = [f"ckgen, {TIME_UNIT}", "by hand", "ggml", "plain C", "ckgen / fastest"]
    caption = "Each rival's speed with ckgen as 1, then ckgen's speed with the fastest rival as 1."
    jobs = [(each.name, each.describe(), partial(measure, runner, ggml, each)) for each in WORKLOADS]
    runner.fill(Table("neon", caption, columns, columns[-1]), jobs)
