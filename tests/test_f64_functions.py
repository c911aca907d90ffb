"""The prelude's f64 functions, against long double. docs/accuracy.md says how to run this as a longer sweep."""

import math
import os
import re
from fractions import Fraction

import numpy as np
import pytest
from generated import LANES, TARGETS
from runner import Runner, same
from test_builtins import EXACT, OF_TWO, SPEC, SPECIAL, errors_in_ulp

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.skipif(not LANES, reason="needs AVX2 or NEON"),
]

ROUNDS = int(os.environ.get("CKGEN_TEST_ROUNDS", "1"))
NAMES = [name for name in [*EXACT, *OF_TWO] if name not in ("sqrt", "rsqrt", "abs", "floor", "round", "relu")]
LIMITS = np.finfo(np.float64)
LN_2 = math.log(2)

# Where a routine changes its method, or a result overflows, vanishes or saturates.
SEAMS = [0.5, 1, 2, 6, 20, 28, 40, 2**30, 26.543, 708.396, 714.969, 720, 745.133, 1022, 1024, 1074, LIMITS.tiny]
SEAMS += [math.sqrt(0.5), math.sqrt(2), 1 - math.sqrt(0.5), math.sqrt(2) - 1, 1024 * LN_2, 1025 * LN_2, LIMITS.max]


@pytest.fixture(scope="module")
def on_lanes():
    return [prefix + target for target in TARGETS[1:] for prefix in ("", "jit-")]


def nearest_to_right_angles():
    """In each binade, an f64 that is very near a multiple of pi / 2, from its continued fraction."""
    half_pi = sum(map(Fraction, (math.pi, math.sin(math.pi)))) / 2
    steps = [Fraction(2) ** (exponent - 52) for exponent in range(1, 34)]
    return [float((step / half_pi).limit_denominator(2**53).denominator * step) for step in steps]


def arguments(random):
    """Each binade, the usual ranges, and the neighbours of the places that are hard."""
    binades = np.ldexp(random.uniform(1, 2, (2, 2098)), np.arange(-1074, 1024)).ravel()
    ranges = [random.uniform(0, reach, 2000) for reach in (0.1, 1, 2, 7, 40, 750, 1100)]
    places = [np.repeat(SEAMS, 100), random.integers(1, 2 ** random.integers(1, 31, 2000)) * (np.pi / 2)]
    places.append((random.integers(0, 2 ** random.integers(1, 11, 2000)) + 0.5) * LN_2)
    places = np.concatenate(places)
    near = places * (1 + random.uniform(-1, 1, places.size) * 2.0 ** -random.integers(1, 56, places.size))
    x = np.concatenate([binades, np.exp2(random.uniform(-56, 32, 4000)), *ranges, near])
    return np.concatenate([x * random.choice([-1, 1], x.size), nearest_to_right_angles(), SEAMS, np.negative(SEAMS)])


def partners(name, x, random):
    """Exponents that spread a power over the whole range, or sides of like lengths."""
    if name != "pow":
        signs, spread = random.choice([-1, 1], x.size), random.uniform(-1, 1, x.size)
        return x * signs * np.exp2(spread * random.choice([2, 30], x.size))
    aimed = random.uniform(-1080, 1030, x.size) / np.log2(np.abs(x))
    return np.where(x < 0, np.rint(aimed), aimed)


def reference(name, x, other):
    return OF_TWO[name](x.astype(np.longdouble), other) if name in OF_TWO else EXACT[name](x.astype(np.longdouble))


@pytest.mark.parametrize("name", NAMES)
def test_errors_and_that_all_lanes_agree(build, ckgen, on_lanes, name):
    runners, worst = [Runner(build, ckgen, SPEC, target) for target in on_lanes], (0, 0, 0)
    for seed in range(ROUNDS):
        random = np.random.default_rng(seed)
        x = arguments(random)
        other = partners(name, x, random) if name in OF_TWO else x
        y, *others = (run(f"{name}_float64", x=x, other=other) for run in runners)
        errors = errors_in_ulp(y, reference(name, x, other), x if name == "gelu" else None)
        worst = max(worst, (errors.max(), x[errors.argmax()], other[errors.argmax()]))
        for each in others:
            same(each, y)
    print(f"\n{name} {worst[0]:.2f}", *map(float.hex, worst[1 : 2 + (name in OF_TWO)]))
    assert 0.49 <= worst[0] <= 4


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("silu", "gelu")])
def test_zeros_and_infinities(build, ckgen, on_lanes, name):
    x, other = np.repeat(SPECIAL, len(SPECIAL)), np.tile(SPECIAL, len(SPECIAL))
    exact, at_limits = reference(name, x, other).astype(np.float64), np.isin(np.abs(x), [0, np.inf])
    for target in on_lanes:
        y = Runner(build, ckgen, SPEC, target)(f"{name}_float64", x=x, other=other)
        same(y[at_limits], exact[at_limits])
        same(np.isnan(y), np.isnan(exact))
        same(np.signbit(y[~np.isnan(y)]), np.signbit(exact[~np.isnan(y)]))


def test_whole_results_are_exact(build, ckgen, on_lanes):
    roots, tens, twos = np.arange(-9999.0, 9999), np.arange(23.0), np.arange(-1022.0, 1024)
    bases, counts = np.repeat(np.arange(1.0, 40), 10), np.tile(np.arange(10.0), 39)
    powers = np.array([int(base) ** int(count) for base, count in zip(bases, counts)], np.float64)
    for target in on_lanes:
        run = Runner(build, ckgen, SPEC, target)
        same(run("cbrt_float64", x=roots * roots * roots, other=roots), roots)
        same(run("log10_float64", x=[10 ** int(ten) for ten in tens], other=tens), tens)
        same(run("log2_float64", x=np.ldexp(1.0, twos.astype(int)), other=twos), twos)
        same(run("exp2_float64", x=twos, other=twos), np.ldexp(1.0, twos.astype(int)))
        same(run("hypot_float64", x=3 * roots, other=4 * roots), 5 * np.abs(roots))
        same(run("pow_float64", x=bases, other=counts), powers)


def test_sines_reach_one_and_stay_within_it(build, ckgen, on_lanes):
    run, angles = Runner(build, ckgen, SPEC, on_lanes[0]), np.linspace(-1e-7, 1e-7, 20001)
    assert run("cos_float64", x=angles, other=angles).max() == 1
    assert run("sin_float64", x=angles - np.pi / 2, other=angles).min() == -1
    same(run("sin_float64", x=[np.pi / 2, -np.pi / 2], other=[0, 0]), [1.0, -1.0])


def test_scalars_and_lanes_have_the_same_bits(build, ckgen, on_lanes):
    text = """fn mixed(x, y) = exp(x) + sin(x) + pow(abs(x), y) + pow(abs(y), x) + atan2(x, y) + gelu(x)
    kernel k[N](in x: f64[N], in y: f64, out together, alone: f64[N]) {
      together[i] = mixed(x[i], y)
      scan t < N { alone[t] = mixed(x[t], y) }
    }"""
    x = np.random.default_rng(0).normal(size=301) * 3
    x[::17] = -1e40
    for target in on_lanes:
        same(*Runner(build, ckgen, text, target)("k", x=x, y=1.7))


@pytest.mark.parametrize("target", TARGETS[1:])
def test_only_rare_arguments_go_lane_by_lane(build, target):
    """Only a loop over lanes is `static inline`. The kernels of `ldexp` share the file."""
    source = (build.source(SPEC, "-t", target) / "kernels.c").read_text()
    looping = set(re.findall(r"static inline \w+ ckg_(\w+)_[48]d\(", source))
    assert looping - {"ldexp", "convert_f64_to_i64"} == {"libm_sin", "libm_cos", "libm_tan", "libm_pow"}
