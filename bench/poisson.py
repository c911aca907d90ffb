"""The section `poisson`: the solver of examples/poisson on two ranks, with ckgen's kernels and with plain Fortran's."""

import json
import shlex
import shutil
from functools import partial
from math import isclose
from pathlib import Path
from statistics import median

from runner import Runner
from table import Figures, Table
from timing import Timings
from toolchain import CC, NATIVE, Failure, run
from workload import BENCH

Grid = tuple[int, int, int]  # elements along each axis

OURS, PLAIN = "ckgen", "plain Fortran"
PROGRAMS = {OURS: "poisson-ckgen", PLAIN: "poisson-plain"}
KERNELS = ["operator", "gather", "scatter", "update"]
WORKLOADS = [("cache", 7, (2, 2, 4)), ("cache", 9, (2, 2, 2)), ("memory", 7, (16, 16, 16)), ("memory", 9, (12, 12, 12))]
ITERATIONS = 50
CHECKED_GRID, WORST_ERROR = (4, 4, 4), 1e-6


def build(runner: Runner, order: int) -> Path:
    folder = runner.toolchain.folder / f"poisson{order}"
    ckgen = Path(shutil.which(runner.toolchain.ckgen) or runner.toolchain.ckgen).absolute()
    settings = {"ORDER": order, "BUILD": folder, "CKGEN": ckgen, "CC": shlex.join(CC), "CFLAGS": "-O2"}
    settings["FFLAGS"] = shlex.join([*NATIVE, "-ffast-math"])
    run("make", "-C", BENCH.parent / "examples/poisson", *(f"{name}={value}" for name, value in settings.items()))
    return folder


def solve(program: Path, *arguments: int) -> Figures:
    """What the program reports, by the first word of each line."""
    settings = json.loads((BENCH.parent / "tests/open_mpi.json").read_text())
    mpirun = ["env", *(f"{name}={value}" for name, value in settings.items()), "mpirun", "-n", "2"]
    lines = run(*mpirun, program, *map(str, arguments)).splitlines()
    return {name: float(figure) for name, figure, *_ in map(str.split, lines)}


def measure(runner: Runner, order: int, grid: Grid) -> Figures:
    folder = build(runner, order)
    for name, program in PROGRAMS.items():
        if not (error := solve(folder / program, *CHECKED_GRID)["error"]) < WORST_ERROR:
            raise Failure(f"{name} differs from the analytic solution by {error:.1e}")
    reports: dict[str, list[Figures]] = {name: [] for name in PROGRAMS}

    def timer(name: str, solves: int) -> float:
        reports[name].append(solve(folder / PROGRAMS[name], *grid, ITERATIONS, solves))
        return reports[name][-1]["iteration"]

    timings = Timings({name: partial(timer, name) for name in PROGRAMS}, runner.rounds)
    rounds = list(zip(reports[OURS], reports[PLAIN]))[-runner.rounds :]
    if not all(isclose(ours["error"], plain["error"], rel_tol=1e-6) for ours, plain in rounds):
        raise Failure(f"the two differ after {ITERATIONS} iterations")
    times = {f"{name}, µs": timings.microseconds(name) for name in PROGRAMS}
    kernels = {kernel: median(plain[kernel] / ours[kernel] for ours, plain in rounds) for kernel in KERNELS}
    return times | {"speed": timings.speed(OURS, PLAIN)} | kernels


def poisson(runner: Runner) -> None:
    jobs = [
        (f"poisson/{size}/order{order}", f"{'x'.join(map(str, grid))} elements", partial(measure, runner, order, grid))
        for size, order, grid in WORKLOADS
    ]
    if not (shutil.which("mpifort") and shutil.which("mpirun")):
        print("\npoisson: left out, as it needs mpifort and mpirun.")
        return
    caption = "The time of an iteration, then ckgen's speed in all and in each kernel, with plain Fortran as 1."
    runner.fill(Table("poisson", caption, [*(f"{name}, µs" for name in PROGRAMS), "speed", *KERNELS], "speed"), jobs)
