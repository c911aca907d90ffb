"""The section `cliffs`: what odd sizes, unaligned pointers and another wording of a spec cost."""

from dataclasses import replace
from functools import partial
from math import prod

from kernels import OPGRAD, WKV7
from race import WORKLOADS
from runner import Job, Runner
from table import Figures, Table
from timing import Timings
from trial import Trial
from workload import BENCH, Workload

ROUND = {workload.name: workload for workload in WORKLOADS}
ROW_WORKLOADS = [
    f"{kernel}/cache" for kernel in ("silu", "dt_gate", "dt_gate_backward", "rmsnorm", "rmsnorm_f16", "softmax")
]
# The round workload, the odd size and all the sizes. With S = 128, fewer heads keep the state as large as it was.
ODD_SIZES = [
    *((name, "D=4097", (16, 4097)) for name in ROW_WORKLOADS),
    ("wkv7/decode", "S=60", (1, 1, 12, 60)),
    ("wkv7/prefill", "S=60", (1, 256, 32, 60)),
    ("wkv7/decode", "S=128", (1, 1, 3, 128)),
    ("wkv7/prefill", "S=128", (1, 256, 8, 128)),
    ("opgrad/cache", "LX=7", (12, 7)),
    ("opgrad/memory", "LX=7", (4096, 7)),
    ("matmul/large", "N=513", (512, 513, 512)),
]
REWRITTEN = ["rmsnorm/cache", "softmax/cache", "wkv7/decode", "wkv7/prefill", "opgrad/cache"]


def operations(workload: Workload) -> int:
    """In proportion to the arithmetic, which is enough to compare two sizes of one kernel."""
    last = workload.sizes[-1]
    if workload.kernel == OPGRAD:
        return workload.sizes[0] * last**3 * (6 * last + 18)
    return prod(workload.sizes) * (last if workload.kernel == WKV7 else 1)


def change_of_case(runner: Runner, usual: Workload, odd: Workload, aligned: bool) -> Figures:
    toolchain = runner.toolchain
    function = toolchain.generated(usual.kernel)
    trials = {"round": Trial(toolchain, usual), "odd": Trial(toolchain, odd, aligned)}
    timings = Timings({name: trial.timer(name, function) for name, trial in trials.items()}, runner.rounds)
    cost = timings.speed("round", "odd") * operations(usual) / operations(odd)
    return {f"{name}, µs": timings.microseconds(name) for name in trials} | {"cost": cost}


def change_of_wording(runner: Runner, workload: Workload, wording: str) -> Figures:
    toolchain, kernel = runner.toolchain, workload.kernel
    rewritten = replace(kernel, spec=BENCH / "rewritings.ck", name=f"{kernel.name}_{wording}")
    trial = Trial(toolchain, workload)
    kernels = {"original": kernel, "rewritten": rewritten}
    timers = {name: trial.timer(name, toolchain.generated(each)) for name, each in kernels.items()}
    timings = Timings(timers, runner.rounds)
    cost = timings.speed("original", "rewritten")
    return {f"{name}, µs": timings.microseconds(name) for name in timers} | {"cost": cost}


def cliffs(runner: Runner) -> None:
    jobs: list[Job] = []
    for name, note, sizes in ODD_SIZES:
        odd = replace(ROUND[name], sizes=sizes)
        jobs.append((f"{name}/{note}", odd.describe(), partial(change_of_case, runner, ROUND[name], odd, True)))
    for name, each in ROUND.items():
        jobs.append((f"{name}/unaligned", each.describe(), partial(change_of_case, runner, each, each, False)))
    caption = "Time per operation at an odd size or address, with the round, aligned case as 1."
    runner.fill(Table("cliffs", caption, ["round, µs", "odd, µs", "cost"], "cost", lower_is_better=True), jobs)

    jobs = [
        (f"{name}/{wording}", ROUND[name].describe(), partial(change_of_wording, runner, ROUND[name], wording))
        for name in REWRITTEN
        for wording in ("renamed", "commuted", "named")
    ]
    caption = "The time of a rewritten spec, with the original as 1."
    columns = ["original, µs", "rewritten, µs", "cost"]
    runner.fill(Table("rewritings", caption, columns, "cost", lower_is_better=True), jobs)
