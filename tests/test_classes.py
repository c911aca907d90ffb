"""Calls of each shape get a schedule that suits them, and every class and every edge gives the exact result."""

import itertools
import re

import numpy as np
import pytest
from generated import TARGETS
from runner import CPU_TARGETS, Runner, same, whole

LENGTHS = [1, 2, 5, 16, 21, 64, 85, 150]


@pytest.fixture(
    params=[(target,) for target in CPU_TARGETS[1:]]
    + [(TARGETS[-1], "--strategy", strategy) for strategy in ["every-class", "every-form", "scalar"]]
)
def run(request, build, ckgen, root):
    return Runner(build, ckgen, (root / "tests/kernels/classes.ck").read_text(), *request.param, level="-O0")


def holds(condition, sizes):
    return eval(re.sub("!(?!=)", "not ", condition.replace("&&", "and").replace("||", "or")), sizes)


def variant_for(ckgen, spec, kernel, **sizes):
    """The loops that a call takes."""
    explained = ckgen("explain", spec, "-k", kernel, "-t", "avx512").stdout
    for variant in explained.split(f"\n  {kernel} for avx512")[1:]:
        if holds(variant.split(":\n")[0].partition(", if ")[2] or "True", sizes):
            return variant.split("strategies for")[0]
    raise AssertionError(explained)


def test_one_token_has_tasks_and_full_lanes(ckgen, root):
    one = variant_for(ckgen, root / "tests/kernels/classes.ck", "coded", M=1, N=4096, B=64)
    assert "for n < N: tasks" in one
    assert not re.search(r"for m < M.*lanes", one)
    assert "scale is in" not in one


def test_many_tokens_fill_the_lanes(ckgen, root):
    many = variant_for(ckgen, root / "tests/kernels/classes.ck", "coded", M=512, N=4096, B=64)
    assert re.search(r"for [mn] < [MN].*16 lanes", many)


def test_a_product_of_one_column_has_its_lanes_along_the_depth(ckgen, root):
    column = variant_for(ckgen, root / "tests/kernels/products.ck", "plain", M=500, N=1, K=500)
    assert re.search(r"for k < K.*8 lanes", column)


@pytest.mark.parametrize("kernel", ["plain", "turned", "chained", "side_by_side", "scaled", "scaled_first"])
def test_large_products_are_packed(ckgen, root, kernel):
    assert "_panel is in" in variant_for(ckgen, root / "tests/kernels/products.ck", kernel, M=1500, N=1500, K=1500)


def test_short_rows_do_not_leave_most_lanes_idle(ckgen, root):
    spec = root / "tests/kernels/classes.ck"
    assert not re.search(r"for . < D.*lanes", variant_for(ckgen, spec, "centred", N=9000, D=3))
    assert re.search(r"for . < D.*16 lanes", variant_for(ckgen, spec, "centred", N=9000, D=3000))


def test_a_running_sum_along_rows_has_no_gathers(ckgen, root):
    loops = variant_for(ckgen, root / "tests/kernels/classes.ck", "running", M=1, N=9000)
    assert re.findall(r"for (.) < .*lanes", loops) == ["n"]


def test_a_size_fixed_at_one_leaves_the_other_tasks(ckgen, root):
    explained = ckgen("explain", root / "specs/attention.ck", "-k", "causal_attention", "-t", "avx2", "-DH=1").stdout
    assert "as one task" not in explained


def test_one_fixed_step_keeps_its_state_in_place(ckgen, root):
    options = ["-k", "mamba2_scan", "-t", "avx512", "-DT=1", "-DS=128"]
    assert "bytes of stack" not in ckgen("explain", root / "specs/matrix_states.ck", *options).stdout


def test_long_products_take_bounded_effort(ckgen):
    """Its time once grew as a high power of the layers."""
    layers = [f"let h{at + 1}[n, j] = tanh(sum(d: h{at}[n, d] * w[{at}, d, j]))" for at in range(12)]
    head = "kernel deep[N, D](in h0: f32[N, D], in w: f32[12, D, D], out y: f32[N, D]) {"
    text = "\n".join([head, *layers, "y[n, d] = h12[n, d]\n}", "kernel back = grad(deep, h0, w)"])
    explained = ckgen("explain", ckgen.write("deep.ck", text), "-k", "back", "-t", "avx2").stdout
    assert explained.count("back for avx2") <= 3  # for one row, several and many


def test_every_variant_serves_some_call(ckgen):
    text = """import "ggml.ck"
    kernel f[M, N, B](in w: q4_0[N, B], in q: i8[M, B, 32], out y: f32[M, N]) {
      y[m, n] = sum(b: q4_0_dot(w[n, b], q[m, b]))
    }"""
    conditions = re.findall(r"f for \w+, .*?if (.*):", ckgen("explain", ckgen.write("f.ck", text), "-t", "neon").stdout)
    lengths = [1, 2, 3, 4, 6, 8, 12, 16, 32, 48, 64, 256, 4096]
    calls = [dict(zip("MNB", sizes)) for sizes in itertools.product(lengths, repeat=3)]
    assert conditions and all(any(holds(each, call) for call in calls) for each in conditions)


def test_an_interior_has_no_masks(ckgen):
    text = """kernel shifted[H, W](in x: f32[H, W], out y: f32[H, W]) {
      y[r, c] = x[(r + 1) % H, (c - 3) % W] - x[r, min(max(c + 5, 0), W - 1)]
    }"""
    dumped = ckgen("explain", ckgen.write("shifted.ck", text), "-t", "avx512", "--dump", "lower")
    loops = [loop for loop in re.split(r"= loop .*# c\n", dumped.stdout)[1:] if "[] = load x" in loop]
    assert any("below" in loop for loop in loops)
    assert any("gather" not in loop and "below" not in loop for loop in loops)


def test_a_coded_product(run):
    random = np.random.default_rng(0)
    for m, n, b in [(m, n, b) for m in [1, 2, 3, 5, 70] for n, b in [(1, 1), (9, 17), (40, 3)]]:
        w, x, gain = random.integers(0, 256, (n, b, 20)), random.integers(-9, 9, (m, b, 16)), whole(m, b)
        first, second = (w[..., 16] & 7) + (w[..., 17] >> 6), ((w[..., 18] >> 5) | (w[..., 19] & 1)) - 2
        terms = (abs(x).max(2) & 3)[:, None] * first + second * np.einsum("nbi,mbi->mnb", w[..., :16] & 3, x)
        same(run("coded", w=w, x=x, gain=gain), (gain[:, None] * terms).sum(2))


def test_rows_of_each_length(run):
    for x in (whole(rows, length) for rows in [1, 3, 9, 35] for length in LENGTHS):
        same(run("running", x=x), x.cumsum(1))
        same(run("centred", x=x), x - x.max(1, keepdims=True))


def test_edges(run):
    for x in (whole(rows, length) for rows in [1, 2, 7] for length in LENGTHS):
        (height, width), (r, c) = x.shape, np.indices(x.shape)
        above, below = np.pad(x, 20, constant_values=1)[r + 19, c + 22], np.pad(x, 20)[r + 21, c + 1]
        same(run("framed", x=x), x + above - 2 * below)
        turned = x[(r + 1) % height, (c - 3) % width]
        same(run("wrapped", x=x), x + 2 * turned - x[r, np.minimum(c + 5, width - 1)] + x[r, (c + r) % width])


def test_edges_that_depend_on_other_loops(run):
    for length, taps in [(length, taps) for length in LENGTHS for taps in [1, 4, 41]]:
        x, h = whole(length), whole(taps)
        same(run("padded", x=x, h=h), np.convolve(x, h)[taps // 2 :][:length])
        rows, w = whole(length, 19), whole(taps)
        longer = np.vstack([rows, np.ones((2, 19))])
        same(run("trailing", x=rows, w=w), [w[t] * longer[: max(length - taps + t + 3, 0)].sum(0) for t in range(taps)])


def test_a_guard_beside_the_loop_still_keeps_its_load_from_running(run):
    x, b = whole(3, 300), whole(3)
    same(run("far", x=x, b=b), np.pad(x, [(0, 0), (1, 0)])[:, :-1] + [[0], [b[0]], [0]])


@pytest.mark.parametrize("target", TARGETS[1:])
def test_an_edge_and_the_interior_round_alike(ckgen, root, target):
    inputs = {"x": np.random.default_rng(0).random(30011, np.float32), "by": np.float32([3, 7])}
    spec, options = root / "tests/kernels/classes.ck", ["-k", "divided", "-t", target, "--threads"]
    one, *others = (ckgen.run(spec, inputs, *options, threads)["y"] for threads in "137")
    for other in others:
        same(other, one)


def test_reads_that_take_turns_have_no_interior(ckgen, root):
    dumped = ckgen("explain", root / "tests/kernels/classes.ck", "-k", "joined", "-t", "avx2", "--dump", "lower")
    assert "i_inside" not in dumped.stdout
