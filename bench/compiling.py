"""The section `compile`: the size of ckgen's output, and the time and memory that it takes to write it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from runner import Runner
from table import Figures, Table
from toolchain import ALL_TARGETS, CC, run
from workload import BENCH, SPECS

WKV7 = SPECS / "wkv7.ck"
MOST_ROUNDS = 5  # a turn takes up to seconds


def generating(runner: Runner, spec: Path) -> list[str | Path]:
    return [runner.toolchain.ckgen, spec, "-t", ALL_TARGETS, "-o", runner.toolchain.folder]


def source_of(runner: Runner, spec: Path) -> Path:
    return runner.toolchain.folder / f"{spec.stem}.c"


def building(runner: Runner, spec: Path) -> list[str | Path]:
    source = source_of(runner, spec)
    return [*CC, "-O2", "-c", source, "-o", source.with_suffix(".o")]


def generated_and_building(runner: Runner, spec: Path) -> list[str | Path]:
    run(*generating(runner, spec))
    return building(runner, spec)


def usage(runner: Runner, *commands: list[str | Path]) -> list[tuple[float, ...]]:
    """Each command's median milliseconds and peak MiB, measured turn by turn."""
    meter = runner.toolchain.folder / "usage"
    if not meter.exists():
        run(*CC, "-O2", BENCH / "usage.c", "-o", meter)

    def once(command: list[str | Path]) -> tuple[float, float]:
        seconds, kibibytes = run(meter, *command).split()[-2:]
        return 1000 * float(seconds), int(kibibytes) / 1024

    rounds = [[once(command) for command in commands] for _ in range(min(runner.rounds, MOST_ROUNDS))]
    return [tuple(median(figures) for figures in zip(*turns)) for turns in zip(*rounds)]


def output(runner: Runner) -> Figures:
    (ours, _), (theirs, _) = usage(runner, generating(runner, WKV7), building(runner, WKV7))
    lines = source_of(runner, WKV7).read_text().splitlines()
    size: Figures = {"lines": len(lines), "columns": max(map(len, lines))}
    return size | {"ckgen, ms": ours, "cc -O2, ms": theirs, "ckgen / cc": ours / theirs}


def many_kernels(length: int) -> str:
    return "".join(WKV7.read_text().replace("kernel wkv7", f"kernel copy{copy}") for copy in range(length))


def many_statements(length: int) -> str:
    """One kernel of chained norms, all of which could fuse."""
    lines = ["kernel chain[N, D](in x0: f32[N, D], in w: f32[D], out y: f32[N, D]) {"]
    for at in range(10 * length):
        lines.append(f"  let scale{at}[n] = rsqrt(sum(d: x{at}[n, d] * x{at}[n, d]) / D + 1e-6)")
        lines.append(f"  let x{at + 1}[n, d] = x{at}[n, d] * scale{at}[n] * w[d]")
    return "\n".join([*lines, f"  y[n, d] = x{10 * length}[n, d]", "}\n"])


def long_gradient(length: int) -> str:
    return many_statements(length) + "kernel back = grad(chain, x0, w)\n"


def growth(
    runner: Runner, text: Callable[[int], str], command: Callable[[Runner, Path], list[str | Path]] = generating
) -> Figures:
    specs = {length: runner.toolchain.folder / f"length{length}.ck" for length in (1, 10)}
    for length, spec in specs.items():
        spec.write_text(text(length))
    short, long = usage(runner, *(command(runner, spec) for spec in specs.values()))
    times = {"short, ms": short[0], "long, ms": long[0], "time ratio": long[0] / short[0]}
    return times | {"short, MiB": short[1], "long, MiB": long[1], "memory ratio": long[1] / short[1]}


def compiling(runner: Runner) -> None:
    caption = "The output for all three targets, and the time to generate it beside the time to compile it."
    columns = ["lines", "columns", "ckgen, ms", "cc -O2, ms", "ckgen / cc"]
    runner.fill(Table("compile", caption, columns), [("wkv7/output", "", partial(output, runner))])

    columns = ["short, ms", "long, ms", "time ratio", "short, MiB", "long, MiB", "memory ratio"]
    jobs = [
        ("wkv7/copies", "1 and 10 kernels", partial(growth, runner, many_kernels)),
        ("rmsnorm/chain", "10 and 100 norms in a kernel", partial(growth, runner, many_statements)),
        (
            "gradient/cc",
            "10 and 100 norms, and their gradient",
            partial(growth, runner, long_gradient, generated_and_building),
        ),
    ]
    caption = "Time and peak memory for a spec ten times as long: ckgen's, and in the last row those of `cc -O2`."
    runner.fill(Table("growth", caption, columns), jobs)
