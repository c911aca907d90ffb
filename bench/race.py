"""The sections `race` and `avx2`: the kernels that have a hand-tuned rival."""

from functools import partial

import kernels
import pytorch
from duel import Duel
from runner import Runner
from table import Figures, Table
from timing import Timings
from toolchain import HAS_AVX2, HASWELL
from trial import Trial
from workload import Workload

CACHE, MEMORY = (16, 4096), (8192, 4096)
WORKLOADS = [
    kernels.SILU.at("cache", *CACHE),
    kernels.SILU.at("memory", *MEMORY),
    kernels.DT_GATE.at("cache", *CACHE),
    kernels.DT_GATE_BACKWARD.at("cache", *CACHE),
    kernels.RMSNORM.at("row", 1, 2048),
    kernels.RMSNORM.at("cache", *CACHE),
    kernels.RMSNORM.at("memory", *MEMORY),
    kernels.RMSNORM_F16.at("cache", *CACHE),
    kernels.SOFTMAX.at("cache", *CACHE),
    kernels.WKV7.at("decode", 1, 1, 12, 64),
    kernels.WKV7.at("prefill", 1, 256, 32, 64),
    kernels.SELECTIVE_SCAN.at("prefill", 1, 128, 1536, 16),
    kernels.OPGRAD.at("cache", 12, 8),
    kernels.OPGRAD.at("memory", 4096, 8),
    kernels.MATMUL.at("small", 64, 64, 64),
    kernels.MATMUL.at("large", 512, 512, 512),
    kernels.MATVEC_Q4_0.at("layer", 4096, 128),
]
NOT_IN_PLAIN_C = (kernels.RMSNORM_F16, kernels.MATMUL, kernels.MATVEC_Q4_0)


def against_all(runner: Runner, frameworks: pytorch.Frameworks, workload: Workload) -> Figures:
    toolchain, kernel = runner.toolchain, workload.kernel
    trial = Trial(toolchain, workload)
    rivals = {"hand.c": toolchain.hand(kernel), "plain C": toolchain.plain(kernel)}
    timers = {name: trial.timer(name, function) for name, function in rivals.items() if function}
    timers["ckgen"] = trial.timer("ckgen", toolchain.generated(kernel))
    timers |= pytorch.timers(frameworks, trial)
    timings = Timings(timers, runner.rounds)
    figures = {name: timings.speed(name, "ckgen") for name in timers if name != "ckgen"}
    if figures:
        figures["ckgen / fastest"] = 1 / max(figures.values())
    return {"ckgen, µs": timings.microseconds("ckgen")} | figures


def race(runner: Runner) -> None:
    wanted = runner.use_torch and any(runner.wants(workload.name) for workload in WORKLOADS)
    frameworks = pytorch.load() if wanted else {}
    columns = ["ckgen, µs", "hand.c", "plain C", *frameworks, "ckgen / fastest"]
    caption = "Each rival's speed with ckgen as 1, then ckgen's speed with the fastest rival as 1."
    jobs = [(each.name, each.describe(), partial(against_all, runner, frameworks, each)) for each in WORKLOADS]
    runner.fill(Table("race", caption, columns, columns[-1]), jobs)


def avx2(runner: Runner) -> None:
    if not HAS_AVX2:
        print("\navx2: left out, as this CPU lacks AVX2.")
        return
    caption = "The speed of ckgen's AVX2 code, with plain C for Haswell as 1."
    workloads = [each for each in WORKLOADS if each.kernel not in NOT_IN_PLAIN_C]
    Duel("plain.c", HASWELL, "c,avx2").fill(runner, "avx2", caption, workloads)
