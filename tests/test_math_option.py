"""`--math sleef`: which functions become SLEEF's, and that the formulas over them keep their bound."""

import ctypes.util

import numpy as np
import pytest
from generated import LANES, TARGETS
from runner import CPU_TARGETS, same
from test_builtins import EXACT, OF_TWO, assert_within_4_ulp, sample

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
needs_sleef = pytest.mark.skipif(
    not ctypes.util.find_library("sleef") or not LANES, reason="needs SLEEF and a CPU with FMA"
)

ELEMENTARY = "exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh erf erfc cbrt".split()
ELEMENTARY += OF_TWO
COMPOSITE = "sigmoid silu softplus gelu".split()


def spec_of(names, prefix=""):
    calls = [f"{name}_y[i] = {prefix}{name}(x[i]{', 1.5' if name in OF_TWO else ''})" for name in names]
    outputs = ", ".join(f"{name}_y" for name in names)
    return f"type real = f32\nkernel k[N](in x: real[N], out {outputs}: real[N]) {{ {'  '.join(calls)} }}"


@needs_sleef
@pytest.mark.parametrize("real", [np.float32, np.float64])
@pytest.mark.parametrize("target", CPU_TARGETS)
def test_results(ckgen, target, real):
    x, define = sample(real), f"-Dreal=f{np.finfo(real).bits}"
    named = ckgen.run(ckgen.write("named.ck", spec_of(ELEMENTARY, "sleef_")), {"x": x}, define, "-t", "ref")
    spec = ckgen.write("plain.ck", spec_of(ELEMENTARY + COMPOSITE))
    results = ckgen.run(spec, {"x": x}, define, "-t", target, "--math", "sleef")
    for name in ELEMENTARY:
        # SLEEF itself overflows a little too soon; test_numbers.py has those values.
        kept = np.isfinite(named[f"{name}_y"]) | ~np.isfinite(results[f"{name}_y"])
        same(results[f"{name}_y"][kept], named[f"{name}_y"][kept])
    for name in ELEMENTARY + COMPOSITE:
        wide = x.astype(np.longdouble)
        exact = OF_TWO[name](wide, 1.5) if name in OF_TWO else EXACT[name](wide)
        assert_within_4_ulp(results[f"{name}_y"], exact, x, x if name == "gelu" else None)


@pytest.mark.parametrize(
    ("body", "math", "uses_sleef"),
    [
        ("y[i] = exp(x[i])", "sleef", True),
        ("y[i] = silu(x[i])", "sleef", True),
        ("y[i] = pow(N, x[i])", "sleef", True),
        ("y[i] = exp(x[i])", "default", False),
        ("y[i] = sqrt(x[i])", "sleef", False),
        ("y[i] = x[i] * log(N) * sigmoid(N)", "sleef", False),
        ("numerics strict  y[i] = exp(x[i]) + silu(x[i])", "sleef", False),
    ],
)
def test_what_uses_sleef(ckgen, body, math, uses_sleef):
    spec = ckgen.write("k.ck", f"kernel k[N](in x: f32[N], out y: f32[N]) {{ {body} }}")
    ckgen(spec, "--math", math, "-o", ".")
    assert ("Sleef_" in (ckgen.folder / "k.c").read_text()) == uses_sleef
    assert ("-lsleef" in (ckgen.folder / "k.h").read_text()) == uses_sleef
    assert ("sleef_" in ckgen("explain", spec, "--math", math, "--dump", "check").stdout) == uses_sleef


@needs_sleef
def test_check_and_bench_take_it(ckgen):
    spec = ckgen.write("k.ck", spec_of(["silu"]))
    assert ckgen("check", spec, "--math", "sleef", "-t", ",".join(TARGETS)).stdout.count(" ok") == len(TARGETS)
    assert "GFLOP/s" in ckgen("bench", spec, "N=100", "-t", "c", "--math", "sleef").stdout


def test_an_unknown_library_is_refused(ckgen):
    assert "did you mean 'sleef'?" in ckgen("explain", "k.ck", "--math", "slef", status=2).stderr
