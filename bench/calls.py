"""The section `calls`: what a call from Python costs on tiny arrays, against the host's own operators."""

import timeit
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from runner import Runner
from table import Figures, Table
from timing import Timings
from toolchain import Failure
from training import import_package

SPEC = """type real = f32
kernel layer_norm[N, D](in x: real[N, D], in w, b: real[D], in eps: f32, out y: real[N, D]) {
  let mean[n] = sum(d: x[n, d]) / D
  let scale[n] = rsqrt(sum(d: (x[n, d] - mean[n]) * (x[n, d] - mean[n])) / D + eps)
  y[n, d] = (x[n, d] - mean[n]) * scale[n] * w[d] + b[d]
}
kernel add[N](in a, b: real[N], out y: real[N]) { y[i] = a[i] + b[i] }"""

# By row: the shape of x, ckgen's statement, and the host's.
ARRAYS = {
    "numpy/add": ((16,), "add(x, x)", "np.add(x, x)"),
    "numpy/folded": ((2, 8), "add(x, x)", "np.add(x, x)"),
    "numpy/out": ((16,), "add(x, x, out=y)", "np.add(x, x, out=y)"),
}
NORM, NATIVE = "layer_norm(x, w, b, 1e-5)", "F.layer_norm(x, (8,), w, b, 1e-5)"
TENSORS = {
    "torch/forward": ((2, 8), NORM, NATIVE),
    "torch/folded": ((2, 2, 8), "layer_norm(x, w, b, eps=1e-5)", NATIVE),
    "torch/training": ((2, 8), f"grad({NORM}, (x, w, b), y)", f"grad({NATIVE}, (x, w, b), y)"),
}


def race(runner: Runner, names: dict[str, Any], ours: str, theirs: str) -> Figures:
    got, wanted = (
        np.array(each[0] if isinstance(each, tuple) else each.tolist())
        for each in (eval(ours, names), eval(theirs, names))
    )
    if not np.allclose(got, wanted, atol=1e-5):
        raise Failure("the results disagree")

    def seconds(timer: timeit.Timer, calls: int) -> float:
        return timer.timeit(calls) / calls

    ways = {"ckgen": ours, "host": theirs}
    timings = Timings(
        {way: partial(seconds, timeit.Timer(text, globals=names)) for way, text in ways.items()}, runner.rounds
    )
    figures = {f"{way}, us": timings.microseconds(way) for way in ways}
    return figures | {"ratio": 1 / timings.speed("ckgen", "host")}


def calls(runner: Runner) -> None:
    if not any(map(runner.wants, ARRAYS | TENSORS)):
        return
    kernels, random, jobs = import_package(runner).parse(SPEC).kernels, np.random.default_rng(0), []
    for row, (shape, *statements) in ARRAYS.items():
        names = kernels | {"np": np} | {name: random.normal(size=shape).astype("f4") for name in "xy"}
        jobs.append((row, f"x: {list(shape)}", partial(race, runner, names, *statements)))
    for row, (shape, *statements) in TENSORS.items() if runner.use_torch and find_spec("torch") else ():
        torch, shapes = import_module("torch"), {"x": shape, "y": shape, "w": 8, "b": 8}
        names = kernels | {"F": torch.nn.functional, "grad": torch.autograd.grad}
        names |= {name: torch.randn(each, requires_grad="training" in row) for name, each in shapes.items()}
        jobs.append((row, f"x: {list(shape)}", partial(race, runner, names, *statements)))
    caption = "The time of one call, against `numpy.add` and `torch.nn.functional.layer_norm`."
    runner.fill(Table("calls", caption, ["ckgen, us", "host, us", "ratio"]), jobs)
