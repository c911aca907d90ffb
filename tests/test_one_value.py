"""A value has the same bits wherever it is read, and whatever builds or runs the code."""

import ctypes
import ctypes.util
import re
import subprocess

import numpy as np
import pytest
from conftest import ROOT
from generated import LANES, TARGETS, Library, command, isolated
from runner import CPU_TARGETS, EVERY_TARGET, Runner, same

SPEC = (ROOT / "tests/kernels/one_value.ck").read_text()
BAD_FLAGS = -8
needs_lanes = pytest.mark.skipif(not LANES, reason="needs AVX2 or NEON")


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("name", re.findall(r"^kernel (\w+)", SPEC, re.MULTILINE))
@pytest.mark.parametrize("target", EVERY_TARGET)
def test_identities(build, ckgen, target, name):
    run = Runner(build, ckgen, SPEC, target)
    for shape in [(9, 37), (20, 64), (17, 3), (5, 600)]:
        x, w = normal(2, *shape)
        same(run(name, x=x, w=w, s=0.7), np.zeros(shape))


@needs_lanes
def test_a_product_that_only_one_sum_sees_is_still_fused(build, ckgen):
    text = "kernel k[N](in x: f32[N], in b: f32, out y: f32[N]) { y[i] = x[i] * x[i] + b }"
    same(Runner(build, ckgen, text, LANES)("k", x=[1 + 2**-23], b=-1 - 2**-22), [2.0**-46])


@pytest.mark.parametrize("item", ["f32", "f64"])
@pytest.mark.parametrize("target", TARGETS)
def test_the_jit_and_c_reduce_alike(build, ckgen, target, item):
    text = f"""kernel k[N, D](in x, zero: {item}[N, D], out product, total, least, greatest: {item}[N]) {{
      product[n] = prod(d: x[n, d])  total[n] = sum(d: x[n, d])
      least[n] = min(d: zero[n, d])  greatest[n] = max(d: zero[n, d])
    }}"""
    runners = [Runner(build, ckgen, text, name) for name in (target, f"jit-{target}")]
    for length in (7, 16, 64, 100):
        compiled, jitted = (run("k", x=1 + normal(50, length) / 9, zero=0 * normal(50, length)) for run in runners)
        assert np.array(compiled).tobytes() == np.array(jitted).tobytes()


@needs_lanes
@pytest.mark.parametrize("target", CPU_TARGETS[1:])
def test_huge_and_tiny_divisors_while_subnormals_are_flushed(build, ckgen, target):
    text = "kernel k[N, D](in x: f32[N, D], in by: f32[N], out y: f32[N, D]) { y[n, d] = x[n, d] / by[n] }"
    ckgen.write("flush.c", "#include <xmmintrin.h>\nvoid flush(void) { _mm_setcsr(_mm_getcsr() | 0x8040); }")
    command("cc", "-shared", "-fPIC", "flush.c", "-o", "flush.so", cwd=ckgen.folder)
    run, by = Runner(build, ckgen, text, target), np.float32([1e38, -3e38, 9e37, 41, 2e-38])

    def divide():
        ctypes.CDLL(str(ckgen.folder / "flush.so")).flush()
        np.testing.assert_allclose(run("k", x=np.outer(by, np.ones(40, "f4")), by=by), 1, rtol=3e-7)

    isolated(divide)


@needs_lanes
@pytest.mark.skipif(not ctypes.util.find_library("sleef"), reason="needs SLEEF")
@pytest.mark.parametrize("target", CPU_TARGETS)
@pytest.mark.parametrize(("item", "huge", "power"), [("f64", 1.7e308, 709.7827128), ("f32", 3.3e38, 88.7228)])
def test_sleef_gives_no_infinity_for_a_finite_result(ckgen, target, item, huge, power):
    text = f"""kernel k[N](in a, b: {item}[N], out logarithm, exponential, power: {item}[N]) {{
      logarithm[i] = log1p(a[i])  exponential[i] = exp(b[i])  power[i] = pow(a[i], 1)
    }}"""
    a, b = (np.array([1, value] * 10, f"f{int(item[1:]) // 8}") for value in (huge, power))
    got = ckgen.run(ckgen.write("k.ck", text), {"a": a, "b": b}, "--math", "sleef", "-t", target)
    for name, wanted in [("logarithm", np.log1p(a)), ("exponential", np.exp(b)), ("power", a)]:
        np.testing.assert_allclose(got[name], wanted, rtol=4 * np.finfo(a.dtype).eps)


@needs_lanes
@pytest.mark.skipif(not ctypes.util.find_library("sleef"), reason="needs SLEEF")
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_clang_hands_sleef_its_arguments(ckgen, tool, level):
    text = "kernel k[N](in x, z: f32[N], out y: f32[N]) { y[i] = sleef_pow(abs(x[i]), z[i] * x[i]) + sleef_sin(z[i]) }"
    ckgen.write("cc.sh", f'exec {tool("clang")} "$@" {level}')
    ckgen("check", ckgen.write("k.ck", text), "-t", ",".join(TARGETS), env={"CC": "sh cc.sh"})


@needs_lanes
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    "flags",
    [
        "-funsafe-math-optimizations",
        "-fassociative-math -fno-signed-zeros -fno-trapping-math",
        "-freciprocal-math",
        "-ffast-math -fno-finite-math-only",
        "-ffp-contract=fast",
        "-ffp-contract=fast -mfma",
    ],
)
def test_no_flag_changes_a_bit_in_silence(build, ckgen, tool, compiler, flags):
    text = """kernel k[N](in x, w: f32[N], out y: f32[N]) {
      y[i] = (x[i] + 1e6 - 1e6) + exp(x[i]) / 3 + (x[i] * w[i] - w[i] * x[i]) * 1e9 + sum(j: x[j] / w[i])
    }"""
    for target in ("c", "avx2"):
        folder = ckgen.write(f"{target}/kernels.ck", text).parent
        ckgen(folder / "kernels.ck", "-t", target, "-o", folder)
        # Linking with such flags would make this whole process flush subnormals.
        words = [tool(compiler), "-O2", "-fPIC", *flags.split(), "-c", "kernels.c"]
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode:
            assert "-fno-fast-math" in done.stderr
            continue
        command("cc", "-shared", "kernels.o", "-o", "kernels.so", "-lm", cwd=folder)
        call = Library(folder).call("k", {"N": 99})
        status = call.plain()
        assert status == BAD_FLAGS or call.bits() == build.library(text, "-t", target).bits("k", {"N": 99})
