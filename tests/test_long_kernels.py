"""A long kernel is cut into parts, so that no function burdens the C compiler, and its results stay right."""

import re
from random import Random

import numpy as np
import pytest
from generated import TARGETS, WARNINGS, command
from runner import CPU_TARGETS, Runner

# Each layer makes h[n, d] from x[n, d] and the weights w[d]. All keep their values near 1, so that errors do not grow.
NORM = """let s{at}[n] = rsqrt(sum(d: {x} * {x}) / D + 0.5)
  let h{at}[n, d] = {x} * s{at}[n] * {w}"""
GATE = "let h{at}[n, d] = exp(-{x} * {x}) * 0.01 + {x}"
LAYERS = [
    NORM,
    GATE,
    """let top{at}[n] = max(d: {x})
  let total{at}[n] = sum(d: exp({x} - top{at}[n]))
  let h{at}[n, d] = 0.5 * {x} + exp({x} - top{at}[n]) / total{at}[n]""",
    """let mean{at}[d] = sum(n: {x}) / N
  let h{at}[n, d] = {x} - 0.5 * mean{at}[d]""",
    """let first{at}[n] = argmax(d: x[n, d] * {w})
  let h{at}[n, d] = d == first{at}[n] ? -{x} : {x}""",
    """let t{at}[n, d] = tanh({x} * {w})
  let h{at}[n, d] = 0.5 * t{at}[n, d] + 0.5 * (t{at}[n, d + 1] ?? 1.0)""",
    """carry c{at}[d < D] = 0.0
  scan m{at} < N {{
    c{at}[d] = 0.5 * c{at}[d] + {name}[m{at}, d]
  }}
  let h{at}[n, d] = 0.75 * {x} + 0.125 * c{at}[d]""",
]


def chain(name, layers, real="f32"):
    lines, source = [], "x"
    parameters = f"in x: {real}[N, D], in w: {real}[{len(layers)}, D], out y: {real}[N, D]"
    for at, layer in enumerate(layers):
        lines.append(layer.format(at=at, name=source, x=f"{source}[n, d]", w=f"w[{at}, d]"))
        source = f"h{at}"
    return f"kernel {name}[N, D]({parameters}) {{\n  " + "\n  ".join(lines) + f"\n  y[n, d] = {source}[n, d]\n}}\n"


def gradient(layers):
    return chain("forward", layers) + "kernel long_one = grad(forward, x, w)\n"


def scan(length, is_normed):
    """With norms its body is many loops; without, it is one long block."""
    lines, source = [f"carry c{at}[d < D] = 0.0" for at in range(length)] + ["scan n < N {"], "x[n, d]"
    for at in range(length):
        lines.append(f"let s{at} = rsqrt(sum(d: {source} * {source}) / D + 0.5)" if is_normed else f"let s{at} = 0.5")
        lines.append(f"c{at}[d] = 0.25 * c{at}[d] + tanh({source} * s{at} + w[{at}, d])")
        source = f"c{at}[d]"
    heading = f"kernel long_one[N, D](in x: f32[N, D], in w: f32[{length}, D], out y: f32[N, D]) {{"
    return "\n  ".join([heading, *lines, f"y[n, d] = {source}", "}"]) + "\n}\n"


SPECS = {
    "norms": gradient([NORM] * 30),
    "gates": gradient([GATE] * 160),
    "mixed": chain("long_one", Random(1).choices(LAYERS, k=130)),
    "mixed_f64": chain("long_one", Random(2).choices(LAYERS, k=130), "f64"),
    "scan_of_loops": scan(110, True),
    "scan_of_one_block": scan(300, False),
}


def source_of(build, text, target):
    return build.source(text, "-t", target, "-k", "long_one") / "kernels.c"


def functions_in(source):
    return re.findall(r"^\w.*\(.*\n(?: .*\n)+}", source.read_text(), re.MULTILINE)


@pytest.mark.parametrize("target", CPU_TARGETS[1:])
@pytest.mark.parametrize("name", SPECS)
def test_parts_give_the_results_of_the_interpreter(build, ckgen, name, target):
    text = SPECS[name]
    assert "CKG_PART" in source_of(build, text, target.removeprefix("jit-")).read_text()
    run, reference = (
        Runner(build, ckgen, text, target, "-k", "long_one", level="-Og"),
        Runner(build, ckgen, text, "ref"),
    )
    random = np.random.default_rng(0)
    for rows, columns in [(1, 1), (3, 70), (37, 19)]:
        inputs = {
            each.name: random.uniform(0.5, 1.5, each.shape({"N": rows, "D": columns}))
            for each in run.kernels["long_one"].parameters
            if not each.written
        }
        for actual, expected in zip(run("long_one", **inputs), reference("long_one", **inputs), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("target", ["c", "avx2", "avx512"])
def test_no_function_has_more_loops_for_a_longer_chain(build, target):
    short, long = (functions_in(source_of(build, gradient([NORM] * length), target)) for length in (30, 120))
    assert max(function.count("for (") for function in short + long) <= 24
    assert max(function.count("ckg_plus(") for function in long) <= 16


def test_like_layers_share_their_parts(build):
    source = source_of(build, chain("long_one", [NORM] * 200), "avx2").read_text()
    assert source.count("for (") < 50
    assert all(f"// let s{at}[n] =" in source for at in range(200))


def test_a_long_block_is_cut_into_runs(build):
    functions = functions_in(source_of(build, SPECS["scan_of_one_block"], "avx2"))
    assert max(function.count("ckg_tanh") for function in functions) <= 60


def test_a_loop_that_fills_many_tensors_stays_whole(build):
    assert "  CKG_WHOLE_LOOP;" in source_of(build, SPECS["scan_of_loops"], "avx2").read_text()


def test_a_short_kernel_has_no_parts(build):
    assert "CKG_PART" not in source_of(build, gradient([NORM] * 3), "c,avx2,avx512").read_text()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", SPECS)
def test_clang_does_not_warn_of_parts(build, tool, name, target):
    command(tool("clang"), *WARNINGS, "-fsyntax-only", source_of(build, SPECS[name], target))
