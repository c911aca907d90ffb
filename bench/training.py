"""The section `training`: layers and a whole model through the Python package, against PyTorch."""

import ctypes
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from runner import Runner
from table import Figures, Table
from timing import Timings
from toolchain import Failure
from workload import BENCH

MOST_ROUNDS, MODEL_ROUNDS, TOLERANCE, WIDTH = 7, 3, 1e-4, 512
Work = Callable[[], Any]


def seconds_of(work: Work, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - start) / calls


def peak_mebibytes(work: Work) -> float:
    """How far the work raises the memory that the process holds."""

    def read(field: str) -> float:
        found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
        return int(found[1]) / 1024 if found else 0

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = read("VmRSS")
    work()
    return read("VmHWM") - before


def race(ways: Mapping[str, Work], rounds: int) -> Timings:
    return Timings({name: partial(seconds_of, work) for name, work in ways.items()}, rounds)


def race_layer(runner: Runner, name: str, layer: Any) -> Figures:
    torch, kernel = import_module("torch"), import_module("ckgen").load(BENCH / "layers.ck")[name]
    inputs = [each.requires_grad_() for each in layer.inputs]
    ways = {"PyTorch": layer.rival, "ckgen": lambda *x: kernel(*x, *layer.subscripts)}
    seed = torch.randn_like(layer.rival(*inputs))

    def train(function: Any) -> list[Any]:
        result = function(*inputs)
        return [result, *torch.autograd.grad(result, inputs, seed)]

    for theirs, ours in zip(*map(train, ways.values())):
        if not (ours - theirs).abs().max() <= TOLERANCE * theirs.abs().max():
            raise Failure("ckgen and PyTorch disagree")
    rounds, steps = min(runner.rounds, MOST_ROUNDS), {way: partial(train, each) for way, each in ways.items()}
    with torch.no_grad():
        forward = race({way: partial(each, *inputs) for way, each in ways.items()}, rounds)
    both = race(steps, rounds)
    figures = {"ckgen, ms": both.microseconds("ckgen") / 1e3, "forward": forward.speed("ckgen", "PyTorch")}
    figures["training"] = both.speed("ckgen", "PyTorch")
    return figures | {f"{way}, MiB": peak_mebibytes(step) for way, step in steps.items()}


def race_model(runner: Runner, length: int) -> Figures:
    steps = import_module("qwen3_next").make_steps(length, WIDTH)
    theirs, ours = (step() for step in steps.values())
    if not abs(ours - theirs) <= TOLERANCE * theirs:
        raise Failure("the losses disagree")
    timings = race(steps, min(runner.rounds, MODEL_ROUNDS))
    figures = {f"{way}, ms": timings.microseconds(way) / 1e3 for way in steps}
    figures["speed"] = timings.speed("ckgen", "transformers")
    return figures | {f"{way}, MiB": peak_mebibytes(step) for way, step in steps.items()}


def import_package(runner: Runner) -> Any:
    tree = Path(shutil.which(runner.toolchain.ckgen) or runner.toolchain.ckgen).absolute().parent
    os.environ.setdefault("CKGEN_LIBRARY", str(tree / "libckrt.so"))
    sys.path.append(str(BENCH.parent / "python"))
    return import_module("ckgen")


def training(runner: Runner) -> None:
    if not runner.use_torch or not find_spec("torch"):
        print("\ntraining: skipped, since it needs PyTorch.")
        return
    import_package(runner)
    sys.path.append(str(BENCH.parent / "examples/pytorch"))
    torch = import_module("torch")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    layers = {name: make() for name, make in import_module("layers").LAYERS.items() if runner.wants(f"layer/{name}")}
    caption = "The time of a forward and a backward pass, ckgen's speed with PyTorch as 1, and the peak memory of each."
    runner.fill(
        Table("layers", caption, ["ckgen, ms", "forward", "training", "ckgen, MiB", "PyTorch, MiB"], "training"),
        [(f"layer/{name}", layer.sizes, partial(race_layer, runner, name, layer)) for name, layer in layers.items()],
    )
    if not find_spec("transformers"):
        return
    columns = ["transformers, ms", "ckgen, ms", "speed", "transformers, MiB", "ckgen, MiB"]
    runner.fill(
        Table(
            "model", "A step of training, ckgen's speed with transformers as 1, and the step's peak memory.", columns
        ),
        [(f"qwen3_next/{each}", f"{each} tokens", partial(race_model, runner, each)) for each in (256, 1024)],
    )
