"""Derived gradients: against finite differences, at the points where those say nothing, and as text."""

import ctypes
import re

import numpy as np
import pytest
from conftest import ROOT
from generated import TARGETS
from runner import Runner, same, whole

FORWARD = (ROOT / "tests/gradients.ck").read_text()
INPUTS = {
    name: [each for names in re.findall(r"\bin ([\w, ]+): f32", head) for each in names.split(", ")]
    for name, head in re.findall(r"^kernel (\w+)(.*)", FORWARD, re.MULTILINE)
}
SPEC = FORWARD + "".join(f"kernel {name}_d = grad({name}, {', '.join(inputs)})\n" for name, inputs in INPUTS.items())
SIZES = {"B": 2, "T": 19, "D": 17, "N": 21, "K": 5, "H": 12, "G": 3, "V": 7}
NAN, INF = np.nan, np.inf


def derived_text(ckgen, spec, name):
    return re.search(r"^kernel .*?^}\n", ckgen("explain", spec, "-k", name, "-t", "c").stdout, re.S | re.M)[0]


def sizes_of(name):
    return [f"{size}={SIZES[size]}" for size in re.search(rf"kernel {name}\[(.*?)\]", FORWARD)[1].split(", ")]


@pytest.mark.parametrize("name", INPUTS)
def test_slopes_at_awkward_sizes(ckgen, name):
    rows = ckgen("check", ckgen.write("all.ck", SPEC), "-k", f"{name}_d", "-t", "ref").stdout
    assert re.findall(r"differences +d_(\w+) .* ok", rows) == INPUTS[name]


@pytest.mark.parametrize("name", INPUTS)
def test_compiled_code(ckgen, jit, name):
    ckgen("check", ckgen.write("all.ck", SPEC), "-k", f"{name}_d", "-t", "jit", "--threads", "2", *sizes_of(name))


@pytest.mark.parametrize("target", ["cuda", "metal", "et"])
@pytest.mark.parametrize("name", ["lookup", "both_ways", "geometry"])
def test_on_devices(request, ckgen, target, name):
    request.getfixturevalue(target)
    ckgen("check", ckgen.write("all.ck", SPEC), "-k", f"{name}_d", "-t", target, "--emulate", *sizes_of(name))


def test_check_finds_a_wrong_slope(ckgen):
    """Nothing passes through bits, so this gradient is 0."""
    text = "kernel f[N](in x: f32[N], out y: f32[N]) { y[i] = f32_from_bits(f32_bits(x[i])) } kernel g = grad(f, x)"
    said = ckgen("check", ckgen.write("f.ck", text), "-k", "g", "-t", "ref", status=1).stdout
    assert "FAILED" in said and "is 0, but finite differences give" in said
    assert "no gradient" in ckgen("check", "f.ck", "-k", "f", "-t", "ref", status=2).stderr


def test_check_finds_a_nan_among_right_slopes(ckgen):
    text = "kernel f[N](in x: f32[N], out y: f32[N]) { y[i] = x[i] + (i == 3 ? sqrt(x[i] - x[i]) : 0) }"
    said = ckgen("check", ckgen.write("f.ck", text + " kernel g = grad(f, x)"), "-t", "ref", status=1).stdout
    assert "nan, but finite differences give" in said


@pytest.mark.parametrize("formula", ["exp(x[i]) / sum(j: exp(x[j]))", "x[i] - log(sum(j: exp(x[j])))"])
def test_check_accepts_terms_that_cancel(ckgen, jit, formula):
    text = f"kernel f[N](in x: f32[N], out y: f32[N]) {{ y[i] = {formula} }} kernel g = grad(f, x)"
    ckgen("check", ckgen.write("f.ck", text), "-t", "jit")


# Where differences say nothing ----------------------------------------------------------------------------------------

CORNERS = {
    "kinks": ("y[i] = relu(x[i]) + 10 * abs(x[i]) + 100 * max(x[i], 0)", [0, 2, -2], [50, 111, -10]),
    "ties": ("y[i] = max(j: x[j]) + 6 * min(j: 2 * x[j] + 1)", [3, 1, 3, 1, 1], [2.5, 20, 2.5, 20, 20]),
    "nan_greatest": ("y[i] = max(j: x[j])", [1, NAN, 3], [NAN, NAN, NAN]),
    "nan_side": ("y[i] = max(x[i], 2) + min(0, x[i])", [NAN, 3, -1], [NAN, 1, 1]),
    "one_zero": ("y[i] = prod(j: x[j])", [2, 0, 3], [0, 18, 0]),
    "two_zeros": ("y[i] = prod(j: x[j])", [0, 0, 3], [0, 0, 0]),
    "underflow": ("y[i] = prod(j: x[j])", [2.0**-100, 2.0**-90], [2.0**-89, 2.0**-99]),
    "far_apart": ("y[i] = prod(j: x[j])", [2.0**-100, 2.0**100, 2], [3 * 2.0**101, 6 * 2.0**-100, 3]),
    "overflow": ("y[i] = prod(j: x[j])", [2.0**-100, 2.0**70, 2.0**70], [INF, 3 * 2.0**-30, 3 * 2.0**-30]),
    "zero_and_overflow": ("y[i] = prod(j: x[j])", [0, 1e20, 1e20], [INF, 0, 0]),
    "far_shift": ("y[i] = (x[i >> (N + 60)] ?? 0) + (x[i >> 62] ?? 0)", [1, 2, 3], [6, 0, 0]),
    "cycle": ("carry s = 0.0  scan t < N { s = 2 * s + (x[t % 2] ?? 0)  y[t] = s }", [1, 2, 3], [8, 3, 0]),
    "untaken": ("y[i] = x[i] > 0 ? sqrt(x[i]) : 0", [-1, 0, 4], [0, 0, 0.25]),
    "untaken_let": ("let r[i] = sqrt(x[i])  let s[i] = 3 * r[i]  y[i] = x[i] > 0 ? s[i] : 0", [-1, 4], [0, 0.75]),
    "unread": ("let r[i] = sqrt(x[i])  y[i] = r[2 * i] ?? 0", [4, -1, 1, NAN], [0.25, 0, 0.5, 0]),
    "untaken_sum": ("y[i] = i > 9 ? sum(j: x[j] * x[j]) : x[0]", [1, NAN, INF], [3, 0, 0]),
    "untaken_carry": (
        "carry s[i] = x[i]  scan t < 2 { s[i] = sqrt(s[i]) }  y[i] = x[i] > 0 ? s[i] : 0",
        [-1, 0, 1],
        [0, 0, 0.25],
    ),
    "no_decay": ("carry s = 5.0  scan t < N { s = s * x[t] + 1  y[t] = s }", [2, 0, 3, 0], [5, 44, 1, 4]),
    "casts": ("y[i] = f16(x[i]) * 3 + bf16(x[i]) + floor(x[i]) + int(x[i])", [1.2345], [4]),
    "powers": ("y[i] = pow(x[i], 0) + pow(0, x[i] + 1) + pow(x[i], 1)", [0, 2], [1, 1]),
    "far": ("y[i] = silu(x[i]) + gelu(x[i]) + softplus(x[i]) + tanh(x[i])", [INF, -INF, 3e38], [3, 0, 3]),
    "origin": ("y[i] = hypot(x[i], 0) + hypot(x[i], x[i] * 0) + atan2(x[i], 0) + atan2(0, x[i])", [0, -2], [0, -2]),
    "far_sides": ("y[i] = hypot(x[i], 0) + atan(x[i]) - atan2(x[i], 1)", [2.0**100, -(2.0**-100)], [1, -1]),
    "far_angle": ("y[i] = atan2(x[i], floor(x[i]))", [2.0**100], [2.0**-101]),
    "near_angle": ("y[i] = atan2(0x1p-100, x[i])", [0], [-(2.0**100)]),
    "steep": ("y[i] = asin(x[i]) - acos(x[i]) + cbrt(x[i] + 1)", [1, -1], [INF, INF]),
    "strict_centre": ("numerics strict  y[i] = sigmoid(x[i]) + softplus(x[i]) + silu(x[i])", [0], [1.25]),
}
CORNER_SPEC = "".join(
    f"kernel {name}[N](in x: f32[N], out y: f32[N]) {{ {body} }} kernel {name}_d = grad({name}, x)\n"
    for name, (body, _, _) in CORNERS.items()
)


@pytest.mark.parametrize("target", ["ref", TARGETS[-1]])
@pytest.mark.parametrize("name", CORNERS)
def test_corners(build, ckgen, name, target):
    _, x, wanted = CORNERS[name]
    same(Runner(build, ckgen, CORNER_SPEC, target)(f"{name}_d", x=x, d_y=np.ones(len(x))), wanted)


# `bad` has an infinite or NaN slope where `x` has a row of zeros.
IGNORED = {
    "elements": "bad[n, d] = sqrt(x[n, d] * w[0, d])",
    "norms": "bad[n, d] = sqrt(sum(j: x[n, j] * x[n, j] * w[0, j]))",
    "quotients": "bad[n, d] = x[n, d] * w[d, d] / sum(j: x[n, j])",
    "products": "let r[n, j] = log(x[n, j])  bad[n, d] = sum(j: r[n, j] * w[j, d])",
    "scans": "carry s[n, d] = x[n, d]  scan t < 3 { s[n, d] = sqrt(s[n, d] * w[0, d]) }  bad[n, d] = s[n, d]",
    "states": """carry s[n, i, j] = log(x[n, i]) * w[i, j]
      scan t < 2 { s[n, i, j] = s[n, i, j] * w[i, j] + sum(k: s[n, i, k] * x[n, k]) * w[0, j] }
      bad[n, d] = sum(j: s[n, d, j] * x[n, j])""",
}


@pytest.mark.parametrize("target", ["ref", f"jit-{TARGETS[-1]}"])
@pytest.mark.parametrize("name", IGNORED)
def test_a_zero_seed_contributes_nothing(build, ckgen, name, target):
    text = f"""kernel f[N, D](in x: f32[N, D], in w: f32[D, D], out y, bad: f32[N, D]) {{
      y[n, d] = 2 * x[n, d]  {IGNORED[name]}
    }} kernel g = grad(f, x, w)"""
    run, x, w = Runner(build, ckgen, text, target), 1 + whole(5, 19) / 8, 1 + whole(19, 19) / 8
    x[3], ones = 0, np.ones_like(x)
    d_x, d_w = run("g", x=x, w=w, d_y=ones, d_bad=0 * ones)
    same(d_x, 2 * ones)
    same(d_w, 0 * w)
    # With only that row ignored, as padding is, the others give what they would without it.
    d_x, d_w = run("g", x=x, w=w, d_y=ones, d_bad=x != 0)
    rest_x, rest_w = run("g", x=np.delete(x, 3, 0), w=w, d_y=ones[1:], d_bad=ones[1:])
    np.testing.assert_allclose(d_x, np.insert(rest_x, 3, 2, 0), rtol=1e-4, atol=1e-5, equal_nan=False)
    np.testing.assert_allclose(d_w, rest_w, rtol=1e-4, atol=1e-5, equal_nan=False)


def test_a_zero_seed_has_a_slope_of_its_own(build, ckgen):
    text = (
        "kernel f[N](in x: f32[N], out y: f32[N]) { y[i] = x[i] * x[i] } kernel g = grad(f, x) kernel h = grad(g, d_y)"
    )
    same(Runner(build, ckgen, text, "ref")("h", x=[3, 4], d_y=[0, 1], d_d_x=[1, 1]), [6, 8])


@pytest.mark.parametrize(
    ("body", "x", "w", "wanted"),
    [
        ("let e[i] = x[i] * x[i] / 2 + x[i]  y[i] = x[i] > 0 ? e[i] * w[i] : 0", [1, 2], [0, 3], [2, 3]),
        ("let all = prod(j: x[j] * w[j])  y[i] = all", [2, 3], [0, 1], [10, 0]),
        ("y[i] = pow(x[i], w[i])", [2, 1], [0, 3], [0.5, 1]),
        ("y[i] = hypot(x[i], w[i])", [0, 0], [0, 2], [0, 0]),
        ("y[i] = atan2(x[i], w[i])", [0, 2], [0, 0], [0, 0.25]),
    ],
)
def test_second_slopes_where_the_first_are_zero(build, ckgen, body, x, w, wanted):
    text = f"kernel f[N](in x, w: f32[N], out y: f32[N]) {{ {body} }} kernel g = grad(f, x) kernel h = grad(g, w)"
    same(Runner(build, ckgen, text, "ref")("h", x=x, w=w, d_y=[1, 1], d_d_x=[1, 1]), wanted)


@pytest.mark.parametrize(
    "call",
    [f"{name}(0.8 * sin(x[i] + w[i]))" for name in "tan asin acos atan sinh cosh erfc".split()]
    + [f"{name}(1.5 + sin(x[i] + w[i]))" for name in ("log10", "cbrt")]
    + [f"{name}(1.5 + sin(x[i] + w[i]), x[i] - w[i])" for name in ("atan2", "hypot")],
)
def test_second_slopes_of_functions(ckgen, jit, call):
    text = f"kernel f[N](in x, w: f32[N], out y: f32[N]) {{ y[i] = {call} }}"
    spec = ckgen.write("f.ck", text + " kernel g = grad(f, x) kernel h = grad(g, w)")
    assert re.search(r"differences +d_w .* ok", ckgen("check", spec, "-k", "h", "-t", "jit").stdout)


def test_a_cycled_weight_takes_no_slice_for_each_step(ckgen):
    text = """kernel f[T, D](in w: f32[2, D], out y: f32[D]) {
      carry s[d < D] = 1  scan t < T { s[d] = sin(s[d] * w[t % 2, d]) }  y[d] = s[d]
    } kernel g = grad(f, w)"""
    assert "d_w_steps" not in derived_text(ckgen, ckgen.write("f.ck", text), "g")


def test_a_long_scan_keeps_few_states_and_its_accuracy(build, ckgen):
    text = """kernel f[T, D](in x: f32[T, D], in w: f32[D], out y: f32[T, D]) {
      carry s[d < D] = 0
      scan t < T { s[d] = s[d] * x[t, d] + w[d]  y[t, d] = s[d] }
    }
    kernel g = grad(f, x, w)"""
    run, steps = Runner(build, ckgen, text, TARGETS[-1]), 2**20
    _, d_w = run("g", x=np.zeros((steps, 1)), w=[1], d_y=np.full((steps, 1), 0.1))
    np.testing.assert_allclose(d_w, 0.1 * steps, rtol=3e-5)
    measure = run.library.object.ck_g_workspace
    measure.restype = ctypes.c_int64
    short, long = (measure(ctypes.c_int64(steps), ctypes.c_int64(64), 1) for steps in (1024, 16384))
    assert 0 < short < long <= 4.5 * short


# Parameters and text --------------------------------------------------------------------------------------------------


def test_parameters_and_derived_types(ckgen):
    text = """type real = f32
    kernel f[N](in x: real[N, 2] strided, out at: i32, out y: real[N], in k: i32, in rate, unused: f32, out z: f32) {
      at = k  y[i] = x[i, 0] * x[i, 0] * rate  z = rate
    }
    kernel g = grad(f, unused, x)
    kernel half = g(real = f16)
    kernel second = grad(g, rate)"""
    spec = ckgen.write("f.ck", text)
    assert re.findall(r"^  (\w+ \w+: .*),$", derived_text(ckgen, spec, "half"), re.M) == [
        *["in x: f16[N, 2] strided", "in k: i32", "in rate: f32", "in unused: f32", "in d_y: f16[N]", "in d_z: f32"],
        *["out d_unused: f32", "out d_x: f16[N, 2] strided"],
    ]
    ckgen("check", spec, "-k", "second", "-t", "ref")


@pytest.mark.parametrize("name", ["functions", "strict_gates", "reductions", "shifted", "grouped", "running_sum"])
def test_the_text_is_a_spec_with_no_scatter(build, ckgen, name):
    text = derived_text(ckgen, ckgen.write("all.ck", SPEC), f"{name}_d")
    assert "+=" not in text and "segment" not in text
    derived, spelt = (Runner(build, ckgen, each, "ref") for each in (SPEC, text))
    kernel, random = spelt.kernels[f"{name}_d"], np.random.default_rng(0)
    given = {each.name: each.sample(SIZES, random) for each in kernel.parameters if not each.written}
    np.testing.assert_equal(spelt(f"{name}_d", **given, **SIZES), derived(f"{name}_d", **given, **SIZES))


def test_names_of_the_spec_are_left_alone(build, ckgen):
    text = """kernel f[T, segments](in x, s_saved, s2: f32[T, segments], in segment, i: f32, out y: f32[segments]) {
      let d_s = segment * i
      carry s[d < segments] = d_s
      scan t < T { s[d] = s[d] * x[t, d] + s_saved[t, d] * s2[t, d] }
      y[d] = s[d]
    }
    kernel g = grad(f, x)"""
    x = whole(2, 3)
    d_x = Runner(build, ckgen, text, "c")("g", x=x, s_saved=x, s2=x, segment=2, i=3, d_y=np.ones(3))
    same(d_x, [6 * x[1], 6 * x[0] + x[0] ** 2])


@pytest.mark.parametrize(
    ("parameters", "body", "rest", "message"),
    [
        ("inout y: f32", "y = x", "x", "'f' has no gradient, as 'y' is an 'inout'"),
        ("in d_x: f32, out y: f32", "y = x", "x", "needs the name 'd_x' for that of 'x', but 'f' has a parameter"),
        ("in d_y: f32, out y: f32", "y = x", "x", "needs the name 'd_y'"),
        ("in k: i32, out y: f32", "y = x", "k", "'f' has no real input 'k'"),
        ("out y: f32", "y = x", "x, x", "'x' is named twice"),
        (
            "in w: f32[9], in at: i32[99], out y: f32",
            "carry s = x  scan t < 99 { s = s * s * (w[at[t]] ?? 1) }  y = s",
            "w) kernel h = grad(g, x",
            "cannot be differentiated again",
        ),
        (
            "out y: f32",
            "carry s[@] = x  scan t < 9 { s[#] = sin(s[#]) }  y = sum(@: s[#])",
            "x",
            "saving carry 's' for this gradient takes a rank above 8",
        ),
    ],
)
def test_refusals(ckgen, parameters, body, rest, message):
    body = body.replace("@", ", ".join(f"{each} < 2" for each in "abcdefgh")).replace("#", ", ".join("abcdefgh"))
    spec = ckgen.write("f.ck", f"kernel f(in x: f32, {parameters}) {{ {body} }}\nkernel g = grad(f, {rest})")
    said = ckgen(spec, "-o", "out", status=1).stderr
    assert message in said and "f.ck:2:" in said


def test_a_long_chain_gives_a_text_in_proportion(ckgen):
    functions = "".join(f"fn f{at + 1}(x) = f{at}(f{at}(x))\n" for at in range(9))
    text = f"fn f0(x) = sin(x) * x\n{functions}kernel f[N](in x: f32[N], out y: f32[N]) {{ y[i] = f9(x[i]) }}"
    dump = ckgen("explain", ckgen.write("f.ck", text + "kernel g = grad(f, x)"), "-k", "g", "--dump", "check").stdout
    assert "..." not in dump and len(dump) < 512 * 1000
