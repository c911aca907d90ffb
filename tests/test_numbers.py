"""The language's arithmetic, against Python's and NumPy's."""

import ctypes
import ctypes.util
import itertools
import math

import numpy as np
import pytest
from generated import LANES, TARGETS, from_bf16, to_bf16
from runner import CPU_TARGETS, EVERY_TARGET, Runner, same, whole

LOWEST, HIGHEST = -(2**63), 2**63 - 1
INTEGERS = [0, 1, -1, 2, -3, 7, -8, 63, 64, 127, 128, -129, 256, 2**31, -(2**31) - 1, 2**53 + 1, LOWEST, HIGHEST]
NAN, INF = math.nan, math.inf
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=EVERY_TARGET)
def run(request, build, ckgen, root):
    return Runner(build, ckgen, (root / "tests/kernels/numbers.ck").read_text(), request.param)


def wrap(number):
    return (number - LOWEST) % 2**64 + LOWEST


def clamp(number, lowest, highest):
    return max(lowest, min(highest, number))


def test_integer_operators(run):
    def results(a, b):
        shift = clamp(b, 0, 63)
        arithmetic = [a + b, a - b, a * b, a // b if b else 0, a % b if b else 0]
        return [*arithmetic, a << shift, a >> shift, a & b, a | b, min(a, b), max(a, b), abs(a), -a]

    pairs = list(itertools.product(INTEGERS, repeat=2))
    actual = run("integers", a=[a for a, _ in pairs], b=[b for _, b in pairs])
    for pair, row in zip(pairs, np.transpose(actual).tolist()):
        assert row == [wrap(result) for result in results(*pair)], pair


def test_constant_divisors(run):
    y, z = run("constant_divisors", a=INTEGERS)
    assert y.tolist() == [wrap(a // 8 - a + a // -3) for a in INTEGERS]
    assert z.tolist() == [a % 8 + a % -3 for a in INTEGERS]


def test_narrow_integers_are_computed_in_64_bits(run):
    a, b = [2**31 - 1, -(2**31), 46341] * 7, [255, 128, 1] * 7
    y, ratio = run("narrow_inputs", a=a, b=b)
    assert y.tolist() == [i * i + (j << 40) - j for i, j in zip(a, b)]
    same(ratio, np.divide(b, 2))


def test_integer_stores_saturate(run):
    for actual in run("saturate", a=INTEGERS):
        limits = np.iinfo(actual.dtype)
        assert actual.tolist() == [clamp(a, limits.min, limits.max) for a in INTEGERS]


def test_int_truncates_and_saturates(run):
    x = [0.75, -0.75, 2.5, -2.5, 2.0**31, -(2.0**31), 2.0**40, 2.0**63, -(2.0**63), 2.0**100, INF, -INF, NAN] * 3
    expected = [0 if math.isnan(value) else int(clamp(value, LOWEST, HIGHEST)) for value in x]
    y, z = run("truncate", x=x)
    assert y.tolist() == expected
    assert z.tolist() == [clamp(value, -(2**31), 2**31 - 1) for value in expected]


def test_comparisons_and_logic_with_nan(run):
    pairs = list(itertools.product([0.0, -0.0, 1, -2, INF, -INF, NAN], repeat=2))
    a, b = np.transpose(pairs)
    y, least, greatest = run("compare", a=a, b=b)
    truths = [a < b, a <= b, a == b, a != b, a >= b, a > b, (a != 0) & (b != 0), (a != 0) | (b != 0), a == 0]
    same(y, sum(truth * 2**bit for bit, truth in enumerate(truths)))
    same(least, np.minimum(a, b))
    same(greatest, np.maximum(a, b))


@pytest.mark.full_ieee
def test_precedence_literals_and_constants(run):
    same(run("syntax"), [7, 4, -4, 1, 3, 255, 6, math.pi, -INF, 1.5])


def test_stores_and_casts_round_to_nearest_even(run):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    bf16_ties = (np.arange(0, 0x7F80, 3, dtype=np.uint32) * np.uint32(65536) + np.uint32(0x8000)).view(np.float32)
    ties = np.concatenate([(halves[1:] + halves[:-1]) / 2, bf16_ties, np.float32([65520, 3.4e38, INF])])
    x = np.concatenate([ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, np.float32(INF)), -ties])
    a, b, c, d, e, bits = run("narrow", x=x)
    for actual in (a, c, e):
        same(actual, x.astype(np.float16))
    for actual in (b, d):
        same(actual, from_bf16(to_bf16(x)))
    same(bits, x.astype(np.float16).view(np.uint16))


def test_nan_survives_narrowing_whatever_its_payload(run):
    x = np.array([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF, 0x7FC00000] * 5, np.uint32).view(np.float32)
    assert np.isnan(run("narrow", x=x)[:5]).all()


@pytest.mark.full_ieee
def test_f64_is_rounded_once(run):
    """Each is just off a tie, onto which a first rounding to f32 would move it."""
    x = np.array([1 + 2**-11 + 2**-40, 1 + 3 * 2**-11 - 2**-40, 1 + 2**-8 + 2**-40] * 7)
    a, b, c = run("narrow_f64", x=x)
    same(a, [1 + 2**-10, 1 + 2**-10, 1 + 2**-8] * 7)
    same(b, x.astype(np.float32))
    same(c, [1, 1, 1 + 2**-7] * 7)


def test_bit_patterns(run):
    halves = np.arange(65536, dtype=np.uint16).view(np.float16)
    bits = np.random.default_rng(0).integers(0, 2**32, 65536, np.uint32)
    wide, from_half, from_single, back = run("patterns", a=halves, bits=bits)
    same(wide, halves)
    same(from_half, halves)
    same(from_single, bits.view(np.float32))
    numbers = ~np.isnan(halves)
    same(back[numbers], halves[numbers].astype(np.float32).view(np.uint32))


@pytest.mark.full_ieee
def test_one_f64_parameter_sets_the_working_type(run):
    same(run("working_type", x=np.ones(19), unused=0), np.full(19, 2.0**-40))


@pytest.mark.full_ieee
def test_scalars_of_each_kind(run):
    same(run("scalars", a=1.5, b=-100, c=200, d=2**40, e=2**-10), 101.5 + 2**40 + 2**-10)


def test_empty_reductions(run):
    same(run("reduce", x=np.zeros((19, 0))), np.repeat([[0], [1], [-INF], [INF], [-1]], 19, axis=1))
    assert [int(result) for result in run("reduce_integers", x=[])] == [0, 1, LOWEST, HIGHEST, -1]


@pytest.mark.parametrize("length", [1, 9, 37, 131])
def test_reductions_with_ties_infinities_and_nan(run, length):
    x = np.random.default_rng(length).choice([-2, -1, 0.5, 1, 2], (length + 3, length))
    x[np.arange(length), np.arange(length)] = NAN
    x[: length // 2, -1] = NAN
    x[-1] = -INF
    same(run("reduce", x=x), [x.sum(1), x.prod(1), x.max(1), x.min(1), x.argmax(1)])


@pytest.mark.parametrize("x", [[LOWEST] * 19, [2**62 + 1, 2**62 + 3, -5] * 13])
def test_integer_reductions_wrap(run, x):
    expected = [wrap(sum(x)), wrap(math.prod(x)), max(x), min(x), x.index(max(x))]
    assert [int(result) for result in run("reduce_integers", x=x)] == expected


@pytest.mark.parametrize("target", TARGETS[1:2])
def test_an_exponential_below_a_maximum_is_shorter_and_has_the_same_bits(build, ckgen, target):
    start = "[N, D](in x: f32[N, D], in given: f32[N], out y: f32[N, D]) {"
    tops = {"own": "max(d: x[n, d])", "other": "given[n]", "part": "max(d < D - 1: x[n, d])"}
    tops["rounded"] = "bf16(max(d: x[n, d]))"
    specs = {
        name: f"kernel {name}{start} let top[n] = {top}\n y[n, d] = exp(x[n, d] - top[n]) }}"
        for name, top in tops.items()
    }
    for name, text in specs.items():
        assert ("exp_of_drop" in (build.source(text, "-t", target) / "kernels.c").read_text()) == (name == "own")
    x = np.linspace(-120, 3, 5 * 4001, dtype="f4").reshape(-1, 5).T.copy()
    x[1, :3], x[2, 7], x[3, 9], x[4] = [-INF, -3e38, -1e9], NAN, INF, -INF
    run = Runner(build, ckgen, specs["own"] + "\n" + specs["other"], target)
    same(run("own", x=x, given=x.max(1)), run("other", x=x, given=x.max(1)))


def test_a_long_sum_is_blocked(run):
    """A running f32 total would stop at 2^24. The interpreter is slow, so it goes only a little past that."""
    rows = 10**4 if run.library else 1700
    same(run("long_sum", x=np.ones(10**4), N=rows), rows * 10**4)


def test_a_long_row_is_blocked(run):
    x = np.abs(whole(1, 2**20)) + np.float32(0.1)
    np.testing.assert_allclose(run("reduce", x=x)[0], x.sum(1, np.float64), 1e-5)


def test_strict_keeps_each_rounding_and_the_order(run):
    x, w = np.random.default_rng(0).normal(size=(2, 19, 131)).astype(np.float32)
    divisor = np.float32(0.7)
    y, z = run("strict_sum", x=x, w=w, divisor=divisor)
    same(y, np.cumsum(x * w * divisor, axis=1)[:, -1])
    same(z, (x * w + x) / divisor / np.float32(3))


def from_library(library, name, *arguments):
    function = ctypes.CDLL(ctypes.util.find_library(library))[name]
    function.argtypes, function.restype = [ctypes.c_float] * len(arguments), ctypes.c_float
    return list(map(function, *arguments))


@pytest.mark.parametrize("run", CPU_TARGETS, indirect=True)
def test_strict_functions_are_the_c_librarys(run):
    x = np.random.default_rng(0).uniform(0, 9, 1001).astype(np.float32)
    same(run("strict_library", x=x), [from_library("m", name, x) for name in ("expf", "logf", "tanhf")])


@pytest.mark.parametrize("target", CPU_TARGETS)
def test_strict_functions_of_two_arguments_are_the_c_librarys(build, ckgen, target):
    text = """kernel f[N](in x, w: f32[N], out a, b, c: f32[N]) {
      numerics strict
      a[i] = atan2(x[i], w[i])  b[i] = atan2(w[0], x[i])  c[i] = hypot(x[i], w[i])
    }"""
    x, w = np.random.default_rng(0).uniform(-9, 9, (2, 1001)).astype(np.float32)
    calls = [("atan2f", x, w), ("atan2f", np.full_like(x, w[0]), x), ("hypotf", x, w)]
    same(Runner(build, ckgen, text, target)("f", x=x, w=w), [from_library("m", *call) for call in calls])


@pytest.mark.parametrize("target", CPU_TARGETS)
def test_sleef_functions_are_sleefs(build, ckgen, target):
    if not ctypes.util.find_library("sleef") or not LANES:
        pytest.skip("needs SLEEF and a CPU with FMA")
    text = """kernel f[N](in x: f32[N], out a, b: f32[N]) {
      numerics strict
      a[i] = sleef_exp(x[i])
      b[i] = sleef_log1p(x[i])
    }"""
    x = np.random.default_rng(0).uniform(-0.9, 9, 1001).astype(np.float32)
    expected = [from_library("sleef", f"Sleef_{name}f1_u10purecfma", x) for name in ("exp", "log1p")]
    same(Runner(build, ckgen, text, target)("f", x=x), expected)
