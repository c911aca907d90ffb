"""Sums of products of small integers are exact, whatever their format, their extremes and their layout."""

import os
import re
from random import Random

import numpy as np
import pytest
from ckrt import DEVICES
from conftest import ROOT, load_emulator
from generated import TARGETS
from runner import GuardedRunner, Runner, same, whole
from test_library import FORMATS

SEEDS = range(int(os.environ.get("CKGEN_TEST_FORMATS", "8")))
WAYS = [f"jit-{TARGETS[-1]}", f"jit-{TARGETS[-1]} every-cpu", f"jit-{TARGETS[:2][-1]}"]
if "neon" in TARGETS:
    WAYS[2] = "neon"
RANGES = {"i8": (-128, 127), "u8": (0, 255), "i16": (-32768, 32767)}
GGML = (ROOT / "specs/ggml.ck").read_text()
LINEAR = """import "ggml.ck"
kernel linear[M, N, B](in w: {0}[N, B] {2}, in q: i8[M, B, {1}], in step: f32[M, B], out y: f32[M, N]) {{
  y[m, n] = sum(b: step[m, b] * {0}_dot(w[n, b], q[m, b]))
}}
kernel decode[N, B](in w: {0}[N, B], out y: f32[N, B, {1}]) {{ y[n, b, i] = {0}_value(w[n, b], i) }}"""


def draw_format(seed):
    """A spec for a format that nobody has made, and the same decoder over arrays."""
    random = Random(seed)
    width, run, start = random.choice([1, 2, 4, 4, 8]), random.choice([1, 4, 8, 16]), random.choice([0, 1, 2, 5])
    length = max(random.choice([16, 32, 64]), run * 8 // width)
    table = [random.randint(-128, 127) for _ in range(2**width)] if width < 8 and random.random() < 0.3 else None
    scale, offset = random.choice([(1, 0), (1, 2 ** (width - 1)), (1, 1), (2, 2**width - 1), (-1, 0)])
    activation = random.choice(["i8", "i8", "u8", "i16"])
    place = f"{start} + i // {run * 8 // width} * {run} + i % {run}"
    shift = f"i // {run} % {8 // width} * {width}"
    code = f"(w[n, b, {place}] >> ({shift})) & {2**width - 1}"
    level = f"levels[{code}]" if table else f"({scale} * ({code}) - {offset})"
    size = start + length * width // 8
    text = f"""const levels: i8[{len(table or [0])}] = {table or [0]}
kernel f[M, N, B](in w: u8[N, B, {size}], in q: {activation}[M, B, {length}], out y: i64[M, N], out z: f32[M, N]) {{
  y[m, n] = sum(b: sum(i < {length}: {level} * q[m, b, i]))
  z[m, n] = sum(b: 0.5 * sum(i < {length}: {level} * (q[m, b, i] & 127)))
}}"""

    def decode(w):
        i = np.arange(length)
        codes = (
            w[..., start + i // (run * 8 // width) * run + i % run] >> i // run % (8 // width) * width & 2**width - 1
        )
        return np.array(table)[codes] if table else scale * codes - offset

    return text, size, length, RANGES[activation], decode


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_format(build, ckgen, seed, way):
    text, size, length, (low, high), decode = draw_format(seed)
    run, random = GuardedRunner(build, ckgen, text, way), np.random.default_rng(seed)
    for tokens, rows, blocks in [(1, 0, 2), (2, 3, 0), (1, 7, 1), (1, 70, 3), (5, 33, 2), (21, 130, 3)]:
        w, q = random.integers(0, 256, (rows, blocks, size)), random.integers(low, high + 1, (tokens, blocks, length))
        w[:1], w[1:2], w[2:3], q[:1], q[1:2] = 255, 0, 128, low, high
        y, z = run("f", w=w, q=q)
        same(y, np.einsum("nbi,mbi->mn", decode(w), q))
        same(z, np.einsum("nbi,mbi->mn", decode(w), q & 127) / 2)


@pytest.mark.parametrize("way", WAYS)
def test_long_rows_of_extremes(build, ckgen, way):
    text = "kernel f[M, N, K](in w: i8[N, K], in x: u8[M, K], out y: i64[M, N]) { y[m, n] = sum(k: w[n, k] * x[m, k]) }"
    run = GuardedRunner(build, ckgen, text, way)
    for tokens, rows, depth in [(1, 17, 70001), (6, 40, 131), (3, 2, 3)]:
        w, x = np.random.default_rng(depth).integers(-128, 128, (rows, depth)), np.full((tokens, depth), 255)
        w[0], w[1] = -128, 127
        same(run("f", w=w, x=x), x @ w.T)


def test_variants_with_an_extension_and_without_share_a_function(build, ckgen):
    text = """kernel f[M, N](in w: i8[N, 32], in x: i8[M, 32], out y: f32[M, N]) {
      y[m, n] = exp(sum(k: w[n, k] * x[m, k]) / 99)
    }"""
    w, x = whole(9, 32), whole(3, 32)
    y = Runner(build, ckgen, text, TARGETS[-1], level="-O0")("f", w=w, x=x)
    np.testing.assert_allclose(y, np.exp(x @ w.T / 99), rtol=1e-5)


@pytest.mark.parametrize("layout", ["", "packed"])
def test_a_zero_point_of_the_activations(ckgen, jit, layout):
    text = f"""kernel f[M, N, K](in a: u8[M, K], in w: i8[N, K] {layout}, in zero: u8, out y: i32[M, N]) {{
      y[m, n] = sum(k: (a[m, k] - zero) * w[n, k])
    }}"""
    spec, random = ckgen.write("f.ck", text), np.random.default_rng(0)
    for tokens, rows, depth in [(1, 37, 96), (9, 70, 71)]:
        a, w = random.integers(0, 256, (tokens, depth), "u1"), random.integers(-128, 128, (rows, depth), "i1")
        y = ckgen.run(spec, {"a": a, "w": w, "zero": np.uint8(201)}, "-t", "jit", "--threads", "2")["y"]
        same(y, (a.astype(int) - 201) @ w.T)


def test_packed_rows_of_any_length_are_read_in_words(build):
    text = """kernel f[N, K](in a: i8[K], in w: i8[N, K] packed, in zero: i32, out y: i32[N]) {
      y[n] = sum(k: (a[k] - zero) * w[n, k])
    }"""
    source = (build.source(text, "-t", "avx512") / "kernels.c").read_text()
    assert "ones_words" in source and "load_strided" not in source


def test_a_large_offset(build, ckgen):
    text = """kernel f[M, N](in w: u8[N, 64], in q: i16[M, 64], out y: i64[M, N]) {
      y[m, n] = sum(i: (w[n, i] + 30000) * q[m, i])
    }"""
    w, q = np.random.default_rng(0).integers(0, 256, (32, 64)), np.full((2, 64), -32768)
    same(GuardedRunner(build, ckgen, text, WAYS[0])("f", w=w, q=q), q @ (w + 30000).T)


@pytest.mark.parametrize(
    "term",
    [
        "sum(b, i: (d[n, b] * s[n, b, i // 16] * w[n, b, i] - 3) * q[m, b, i])",
        "sum(b: d[n, b] * sum(i: s[n, b, i >> 4] * w[n, b, i] * q[m, b, i]) - 3 * sum(i: q[m, b, i]))",
        "sum(k < 64 * B: q[m, k // 64, k % 64] * (value[n, k // 64, k % 64] - 3))",
    ],
)
def test_scales_leave_the_sum(build, ckgen, term):
    text = f"""kernel f[M, N, B](in w: i8[N, B, 64], in s: u8[N, B, 4], in d: f16[N, B], in q: i8[M, B, 64],
      out y: f32[M, N]) {{
      let value[n, b, i] = d[n, b] * s[n, b, i // 16] * w[n, b, i]
      y[m, n] = {term}
    }}"""
    assert "_words" in ckgen("explain", ckgen.write("f.ck", text), "-t", "avx2").stdout
    w, s, d, q = whole(41, 3, 64), abs(whole(41, 3, 4)), whole(41, 3) / 2, 31 * whole(7, 3, 64)
    wanted = np.einsum("nbi,mbi->mn", d[..., None] * np.repeat(s, 16, 2) * w - 3, q)
    same(GuardedRunner(build, ckgen, text, WAYS[0])("f", w=w, s=s, d=d, q=q), wanted)


@pytest.mark.parametrize("depth", [0, 20, 64, 203])
def test_groups_with_zero_points_along_one_axis(build, ckgen, depth):
    text = """kernel f[M, N, K, B, G](in w: u8[N, B], in z: u8[N, G], in s: f16[N, G], in q: i8[M, K],
      out y: f32[M, N]) {
      y[m, n] = sum(k: s[n, k >> 6] * ((((w[n, k // 2] >> (4 * (k & 1))) & 15) - z[n, k // 64]) * q[m, k]))
    }"""
    assert "_words" in ckgen("explain", ckgen.write("f.ck", text), "-t", "avx2").stdout
    random, k, groups = np.random.default_rng(0), np.arange(depth), -(-depth // 64)
    w, z, s = random.integers(0, 256, (37, -(-depth // 2))), random.integers(0, 256, (37, groups)), whole(37, groups)
    q, weights = whole(5, depth), s[:, k // 64] * ((w[:, k // 2] >> 4 * (k % 2) & 15) - z[:, k // 64])
    same(GuardedRunner(build, ckgen, text, WAYS[0])("f", w=w, z=z, s=s, q=q), q @ weights.T)


def multiply_blocks(ckgen, name, layout, *options, shapes=((1, 37, 2), (9, 70, 1))):
    size, length, _ = FORMATS[name]
    spec, random = ckgen.write("linear.ck", LINEAR.format(name, length, layout)), np.random.default_rng(0)
    for tokens, rows, blocks in shapes:
        w = random.integers(0, 256, (rows, blocks, size), np.uint8) & np.uint8([255, 0xBF] * size)[:size]  # finite
        w[..., 0] = w[..., 0] % 16 + 120 if name == "mxfp4" else w[..., 0]
        q, step = random.integers(-128, 128, (tokens, blocks, length), np.int8), np.ones((tokens, blocks), "f4")
        values = ckgen.run(spec, {"w": w}, "-k", "decode", "-t", "ref")["y"].astype("f8")
        y = ckgen.run(spec, {"w": w, "q": q, "step": step}, "-k", "linear", *options)["y"]
        slack = 1e-4 * abs(values).max((1, 2)) * 128 * blocks
        assert (abs(y - np.einsum("nbi,mbi->mn", values, q)) <= slack).all()


@pytest.mark.parametrize("name", re.findall(r"^fn (\w+)_dot", GGML, re.MULTILINE))
def test_a_formats_dot_is_that_of_its_values(ckgen, jit, name):
    multiply_blocks(ckgen, name, "packed", "-t", "jit", "--threads", "3")


@pytest.mark.parametrize("target", [*TARGETS, *DEVICES])
def test_packed_blocks_on_every_target(ckgen, target):
    if target in DEVICES:
        load_emulator(target)
    multiply_blocks(ckgen, "q5_0", "packed", "-t", target, *["--emulate"] * (target in DEVICES), shapes=[(5, 37, 2)])
