"""The backward passes of layers: their slopes, the forms that they get, and the pair that shares saved values.

CKGEN_TEST_LAYERS=300 draws that many layers, and CKGEN_TEST_FIRST_LAYER gives the first seed.
"""

import ctypes
import os
import re
from random import Random

import numpy as np
import pytest
from generated import TARGETS
from layer_specs import DRAWERS
from runner import FORMS, GuardedRunner, Runner, same

FIRST = int(os.environ.get("CKGEN_TEST_FIRST_LAYER", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("CKGEN_TEST_LAYERS", "12")))


def with_gradients(text):
    head = text[: text.index("{")]
    inputs = ", ".join(re.findall(r"\bin ([\w, ]+): f32", head))
    ways = {"g": "grad", "saving": "saving", "resuming": "grad_saved"}
    return f"kernel f{text}\n" + "".join(f"kernel {name} = {way}(f, {inputs})\n" for name, way in ways.items())


def draw_inputs(kernel, sizes, seed=0):
    random, given = np.random.default_rng(seed), {}
    for each in kernel.parameters:
        shape = each.sample(sizes, random).shape
        if not each.written:
            given[each.name] = random.normal(size=shape) if each.type == "f32" else random.integers(-1, 7, shape)
    return given


def as_list(results):
    return results if isinstance(results, list) else [results]


def agree(actual, expected):
    for ours, theirs in zip(as_list(actual), as_list(expected), strict=True):
        np.testing.assert_allclose(
            ours, theirs, rtol=0, atol=1e-4 * max(abs(theirs).max(initial=0), 1), equal_nan=False
        )


def through_the_pair(run, given, sizes):
    results = dict(zip(run.kernels["saving"].outputs, as_list(run("saving", **given, **sizes))))
    return [results[name] for name in run.kernels["f"].outputs], run("resuming", **given | results, **sizes)


@pytest.mark.parametrize("seed", SEEDS)
def test_drawn_layers(build, ckgen, seed):
    text, small, large = DRAWERS[seed % len(DRAWERS)](Random(seed))
    spec = with_gradients(text)
    reference = Runner(build, ckgen, spec, "ref")
    small, sizes = ({name: each[name] for name in reference.kernels["g"].sizes} for each in (small, large))
    words = [f"{name}={value}" for name, value in small.items()]
    assert "differences" in ckgen("check", ckgen.write("f.ck", spec), "-k", "g", "-t", "ref", *words).stdout

    given = draw_inputs(reference.kernels["g"], sizes, seed)
    results, slopes = reference("f", **given, **sizes), reference("g", **given, **sizes)
    run = GuardedRunner(build, ckgen, spec, FORMS[seed // len(DRAWERS) % 2])
    agree(run("g", **given, **sizes), slopes)
    saved_results, saved_slopes = through_the_pair(run, given, sizes)
    agree(saved_results, results)
    agree(saved_slopes, slopes)


ATTENTION = with_gradients("""[H, T, D](in q, k, v: f32[H, T, D], out y: f32[H, T, D]) {
  let score[h, i, j] = sum(d: q[h, i, d] * k[h, j, d]) * rsqrt(D)
  let top[h, i] = max(j < i + 1: score[h, i, j])
  let weight[h, i, j] = exp(score[h, i, j] - top[h, i])
  y[h, i, d] = sum(j < i + 1: weight[h, i, j] * v[h, j, d]) / sum(j < i + 1: weight[h, i, j])
}""")


def test_attention_in_c_takes_linear_memory_and_ignores_padding(build, ckgen):
    run = Runner(build, ckgen, ATTENTION, TARGETS[-1], "-k", "g")
    measure = run.library.object.ck_g_workspace
    measure.restype = ctypes.c_int64
    for heads, length in [(1, 400), (1, 8192), (12, 1024)]:
        short, long = (measure(*map(ctypes.c_int64, (heads, each, 64)), 2) for each in (length, 10 * length))
        assert 0 < short < long <= 12 * short and long < 20 * heads * 10 * length * 64 * 4

    given = draw_inputs(run.kernels["g"], {"H": 1, "T": 300, "D": 3})
    wanted = Runner(build, ckgen, ATTENTION, "ref")("g", **{name: each[:, :210] for name, each in given.items()})
    for name, each in given.items():
        each[:, 210:] = 0 if name == "d_y" else np.nan
    agree(run("g", **given), [np.pad(each, [(0, 0), (0, 90), (0, 0)]) for each in wanted])


def text_of(ckgen, spec, name):
    return re.search(r"^kernel .*?^}\n", ckgen("explain", spec, "-k", name, "-t", "c").stdout, re.S | re.M)[0]


def test_what_is_saved(ckgen):
    spec = ckgen.write("f.ck", ATTENTION)
    saved = ["saved_top: f32[H, T]", "saved_y_sum: f32[H, T, D]", "saved_y_sum2: f32[H, T]"]
    assert re.findall(r"out (saved.*),", text_of(ckgen, spec, "saving")) == saved
    assert re.findall(r"in (saved.*),", text_of(ckgen, spec, "resuming")) == saved
    assert "top_share" not in text_of(ckgen, spec, "g")


def test_a_pair_with_nothing_to_save_is_the_plain_one(build, ckgen):
    text = "[N, D](in x: f32[N, D], out y: f32[N, D]) { y[n, d] = x[n, d] * rsqrt(sum(e: x[n, e] * x[n, e])) }"
    kernels = Runner(build, ckgen, with_gradients(text), "ref").kernels
    names = {name: [each.name for each in kernel.parameters] for name, kernel in kernels.items()}
    assert names["saving"] == names["f"] and names["resuming"] == names["g"]


@pytest.mark.parametrize("half", ["saving", "resuming"])
def test_half_of_a_pair_has_no_gradient(ckgen, half):
    spec = ckgen.write("f.ck", ATTENTION + f"kernel again = grad({half}, v)")
    assert f"'{half}' is half of a pair" in ckgen(spec, "-o", "out", status=1).stderr


def test_a_maximum_that_shows_keeps_its_slope(build, ckgen):
    text = """[N](in x: f32[N], out y: f32) {
      let top = max(i: x[i])
      y = 2 * top + log(sum(i: exp(x[i] - top)))
    }"""
    same(Runner(build, ckgen, with_gradients(text), "ref")("g", x=[1, 1, -np.inf], d_y=1), [1, 1, 0])


def test_a_lookup_needs_no_room_for_its_table(build, ckgen):
    text = "[N, V, D](in w: f32[V, D], in at: i32[N], out y: f32[N, D]) { y[n, d] = w[at[n], d] ?? 0 }"
    measure = Runner(build, ckgen, with_gradients(text), TARGETS[-1], "-k", "g").library.object.ck_g_workspace
    measure.restype = ctypes.c_int64
    assert 0 < measure(*map(ctypes.c_int64, (100, 50000, 4096)), 2) < 20 * 50000


SHARED = with_gradients("""[B, T, C](in x: f32[B, T, C], in b: f32[B, T, 4], out y: f32[B, T, C]) {
  carry h[n < B, i < C, s < 4] = 0
  scan t < T {
    h[n, i, s] = h[n, i, s] * sigmoid(x[n, t, i]) + b[n, t, s]
    y[n, t, i] = sum(s: h[n, i, s] * b[n, t, s])
  }
}""")


def test_channels_that_share_an_input_are_tasks(ckgen):
    mapped = ckgen("explain", ckgen.write("f.ck", SHARED), "-k", "g", "-t", "avx2", "--dump", "map").stdout
    assert re.search(r"if C >= 128:\nphase 0 task_loops=2\n(.*\n)? +loop i_block ", mapped)


@pytest.mark.parametrize("target", ["cuda", "metal"])
def test_channels_that_share_an_input_on_devices(request, ckgen, target):
    request.getfixturevalue(target)
    spec = ckgen.write("f.ck", SHARED)
    assert "i_block in the blocks of i: tasks" in ckgen("explain", spec, "-k", "g", "-t", target).stdout
    ckgen("check", spec, "-k", "g", "-t", target, "--emulate", "B=1", "T=3", "C=135")


SCALED = """[N](in x: f32[N, N], in a: f32[N], in at: i32[N], out y: f32[N, N]) {{
  let scale[n] = {}
  let scaled[n, k] = x[n, k] * scale[n]
  y[n, d] = sum(k: {} * x[k, d])
}}"""


@pytest.mark.parametrize(
    "scale, term, wanted", [("tanh(a[n])", "scaled[n, k]", [4, 4]), ("exp(a[n])", "(scaled[at[n], k] ?? 0)", [0, 4])]
)
def test_a_scale_that_is_zero_or_out_of_reach(build, ckgen, scale, term, wanted):
    run, ones = GuardedRunner(build, ckgen, with_gradients(SCALED.format(scale, term)), TARGETS[-1]), np.ones((2, 2))
    same(run("g", x=ones, a=[0, 0], at=[1, 1 << 30], d_y=ones)[1], wanted)


WITH_INTEGERS = [
    """[T, D](in x: f32[T, D], in w: f32[D], out y: f32[D]) {
      carry h[d < D] = 0.0
      carry count[d < D] = int(0)
      scan t < T {
        h[d] = tanh(h[d] * w[d] + x[t, d])
        count[d] = count[d] + (h[d] > 0 ? 1 : 0)
      }
      y[d] = h[d] * h[d] * count[d]
    }""",
    """[T, D](in x: f32[T, D], in w: f32[D, D], out y: f32[T], out fired: i32[T, D, 2]) {
      carry h[d < D, e < 2] = 0.1
      scan t < T {
        h[d, e] = tanh(sum(u: h[u, e] * w[d, u]) + x[t, d])
        y[t] = sum(d: h[d, 0])
        fired[t, d, e] = h[d, e] > 0 ? 1 : 0
      }
    }""",
]


@pytest.mark.parametrize("text", WITH_INTEGERS, ids=["carry", "output"])
def test_a_pair_whose_scan_gives_integers(build, ckgen, text):
    run, sizes = Runner(build, ckgen, with_gradients(text), "ref"), {"T": 9, "D": 3}
    given = draw_inputs(run.kernels["g"], sizes)
    agree(through_the_pair(run, given, sizes)[1], run("g", **given))


@pytest.mark.parametrize("earlier", ["let twice[s] = c[s] * 2", "scan t < T { c[s] = c[s] * 0.9 + b[t, s] }"])
def test_a_shared_carry_that_is_used_before_its_scan(ckgen, earlier):
    text = f"""kernel f[T, C, S](in x: f32[T, C], in b: f32[T, S], out y: f32[T, S]) {{
      carry h[i < C, s < S] = 0.0
      carry c[s < S] = b[0, s] ?? 0
      {earlier}
      scan t < T {{
        c[s] = c[s] * 0.9 + b[t, s]
        h[i, s] = h[i, s] * 0.5 + x[t, i] * c[s]
        y[t, s] = sum(i: h[i, s]){" + twice[s]" * ("twice" in earlier)}
      }}
    }}"""
    ckgen("check", ckgen.write("f.ck", text), "-t", TARGETS[-1], "T=3", "C=135", "S=4")


LOGITS = "let z[n, v] = sum(d: x[n, d] * w[v, d])\nlet top[n] = max(v: z[n, v])\n"
DISTANCE = "sum(i < {0}, j < {1}: exp(-sum(d: ({2}[i, d] - {3}[j, d]) * ({2}[i, d] - {3}[j, d])) / D))"
WITH_PAIRS = {
    "picked": f"""[N, V, D](in x: f32[N, D], in w: f32[V, D], in at: i32[N], out y: f32[N]) {{
      {LOGITS}y[n] = top[n] + log(sum(v: exp(z[n, v] - top[n]))) - (z[n, at[n]] ?? 0)
    }}""",
    "entropy": f"""[N, V, D](in x: f32[N, D], in w: f32[V, D], out y: f32) {{
      {LOGITS}let surprise[n, v] = log(sum(u: exp(z[n, u] - top[n]))) + top[n] - z[n, v]
      y = sum(n, v: exp(-surprise[n, v]) * surprise[n, v])
    }}""",
    "discrepancy": f"""[N, V, D](in x: f32[N, D], in w: f32[V, D], out y: f32) {{
      y = {DISTANCE.format(*"NNxx")} + {DISTANCE.format(*"VVww")} - 2 * {DISTANCE.format(*"NVxw")}
    }}""",
}


@pytest.mark.parametrize("text", WITH_PAIRS.values(), ids=WITH_PAIRS)
def test_losses_take_linear_memory_in_every_kernel(build, ckgen, text):
    run, reference = (Runner(build, ckgen, with_gradients(text), target) for target in (TARGETS[-1], "ref"))
    for name in ["f", "g", "saving", "resuming"]:
        measure = getattr(run.library.object, f"ck_{name}_workspace")
        measure.restype = ctypes.c_int64
        short, long = (measure(*map(ctypes.c_int64, (4000 * each, 3200 * each, 128)), 2) for each in (1, 10))
        assert 0 < short < long <= 12 * short

    given = draw_inputs(run.kernels["g"], {"N": 270, "V": 250, "D": 3})
    agree(run("g", **given), reference("g", **given))
    given = draw_inputs(run.kernels["f"], {"N": 2900, "V": 2950, "D": 2})
    agree(run("f", **given), Runner(build, ckgen, with_gradients(text), "c", "-k", "f")("f", **given))


def grouped_convolution(x, w, d_y, length):
    """Gives the result and both gradients."""
    padded = np.pad(x, [(0, 0), (0, len(w) * w.shape[1]), (1, 1)])
    y, d_x, d_w = np.zeros(d_y.shape), np.zeros(padded.shape), np.zeros(w.shape)
    for o, c, k in np.ndindex(w.shape):
        window = (slice(None), (o // length if length else 0) * w.shape[1] + c, slice(k, k + x.shape[2]))
        y[:, o] += w[o, c, k] * padded[window]
        d_x[window] += w[o, c, k] * d_y[:, o]
        d_w[o, c, k] = (padded[window] * d_y[:, o]).sum()
    return y, [d_x[:, : x.shape[1], 1:-1], d_w]


def test_grouped_convolutions_are_products(build, ckgen):
    spec = """kernel f[N, C, O, T, G](in x: f32[N, C, T], in w: f32[O, C // G, 3], out y: f32[N, O, T]) {
      y[n, o, t] = sum(c, k: w[o, c, k] * (x[n, o // (O // G) * (C // G) + c, t + k - 1] ?? 0))
    }
    kernel g = grad(f, x, w)"""
    mapped = ckgen("explain", ckgen.write("f.ck", spec), "-k", "g", "-t", "avx2", "--dump", "map").stdout
    assert "d_y_padded" in mapped and "x_padded" in mapped
    run = GuardedRunner(build, ckgen, spec, TARGETS[-1])
    for channels, filters, groups in [(32, 34, 2), (27, 38, 2), (26, 41, 3), (7, 2, 3), (4, 0, 2)]:
        sizes = {"N": 2, "C": channels, "O": filters, "T": 19, "G": groups}
        given = draw_inputs(run.kernels["g"], sizes)
        y, slopes = grouped_convolution(**given, length=filters // groups)
        agree(run("f", x=given["x"], w=given["w"], **sizes), y)
        agree(run("g", **given, **sizes), slopes)


@pytest.mark.parametrize(
    "text",
    [
        """[N, C, O, T, K](in x: f32[N, C, 2 * T], in w: f32[O, C, K], out y: f32[N, O, T]) {
          y[n, o, t] = sum(c, k: w[o, c, k] * (x[n, c, 2 * t + k - K // 2] ?? 0))
        }""",
        """[N, C, O, T, K](in x: f32[N, C, T], in w: f32[O, C, 3], out y: f32[N, O, T]) {
          y[n, o, t] = sum(c, k: w[o, c, k] * (x[n, c, t - (2 - k) * K] ?? 0))
        }""",
        """[N, C, O, T, K](in x: f32[N, C, 2, K, T], in w: f32[O, C, 2, 2, 2], out y: f32[N, O, 2, K, T]) {
          y[n, o, d, i, j] = sum(c, r, p, q: w[o, c, r, p, q] * (x[n, c, d + r - 1, i + p, j + q - 1] ?? 0))
        }""",
    ],
    ids=["centred", "dilated", "volume"],
)
def test_windows_whose_sizes_come_with_the_call(build, ckgen, text):
    spec = f"kernel f{text}\nkernel g = grad(f, x, w)"
    run, reference = GuardedRunner(build, ckgen, spec, TARGETS[-1]), Runner(build, ckgen, spec, "ref")
    for taps in [3, 4]:
        sizes = {"N": 2, "C": 13, "O": 14, "T": 15, "K": taps}
        given = draw_inputs(run.kernels["g"], sizes)
        agree(run("g", **given, **sizes), reference("g", **given, **sizes))


@pytest.mark.parametrize("edge", ["(x[i + k - 1] ?? 2)", "exp(x[i + k - 1] ?? 0)"])
def test_a_window_that_is_not_zero_beyond_its_edges(build, ckgen, edge):
    text = f"[N, M, K](in x: f32[N], in w: f32[M, K], out y: f32[M, N]) {{ y[m, i] = sum(k: w[m, k] * {edge}) }}"
    spec = ckgen.write("f.ck", with_gradients(text))
    assert "differences" in ckgen("check", spec, "-k", "g", "-t", "ref", "N=5", "M=2", "K=3").stdout


def test_groups_of_rows_are_not_blocked_apart_from_their_members(ckgen):
    text = """kernel f[N, M, K](in x: bf16[N, M, N], out y: bf16[M, K]) {
      carry s[m < M, k < K] = 1.0
      y[m, k] = sum(i, n < N: exp2(tanh(atan(s[i, k]) * x[n, m // 2, n])))
    }"""
    ckgen("check", ckgen.write("f.ck", text), "-t", "jit", "N=9", "M=50", "K=70")
