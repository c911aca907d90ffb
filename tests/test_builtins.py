"""Each built-in function is within 4 ULP of a result worked out in higher precision."""

import ctypes.util
import math
from fractions import Fraction

import numpy as np
import pytest
from generated import TARGETS
from runner import EVERY_TARGET, Runner, same

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class LongDouble(ctypes.c_longdouble):
    """ctypes would round a result of the base class to f64."""


def from_c_library(name):
    """NumPy lacks erf and erfc. These round their arguments to f64."""
    function = ctypes.CDLL(ctypes.util.find_library("m"))[f"{name}l"]
    function.argtypes, function.restype = [ctypes.c_longdouble], LongDouble
    return lambda x: np.frombuffer(b"".join(map(function, x.astype(np.float64).tolist())), np.longdouble)


EXACT = {
    **{name: getattr(np, name) for name in "exp exp2 expm1 log log2 log10 log1p sqrt cbrt abs floor".split()},
    **{name: getattr(np, name) for name in "sin cos tan sinh cosh tanh".split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
    "round": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": from_c_library("erf"),
    "erfc": from_c_library("erfc"),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: np.where(x == -np.inf, 0, x / (1 + np.exp(-x))),
    "softplus": lambda x: np.logaddexp(x, 0),
    "gelu": lambda x: np.where(x == -np.inf, 0, x / 2 * from_c_library("erfc")(-x / np.sqrt(np.longdouble(2)))),
    "relu": lambda x: np.maximum(x, 0),
}
OF_TWO = {"pow": np.power, "atan2": np.arctan2, "hypot": np.hypot}
BODIES = {name: f"{name}(x[i])" for name in EXACT} | {
    **{name: f"{name}(x[i], other[i])" for name in OF_TWO},
    "fma": "fma(x[i], other[i], -1)",
    "ldexp": "ldexp(x[i], int(other[i]))",
}
SPEC = "type real = f32\n" + "".join(
    f"kernel {name}_float32[N](in x, other: real[N], out y: real[N]) {{ y[i] = {body} }}\n"
    f"kernel {name}_float64 = {name}_float32(real = f64)\n"
    for name, body in BODIES.items()
)
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 2.5, 3, -3, math.inf, -math.inf, math.nan]


@pytest.fixture(params=EVERY_TARGET)
def run(request, build, ckgen):
    return Runner(build, ckgen, SPEC, request.param)


@pytest.fixture(params=[np.float32, np.float64])
def real(request):
    return request.param


def sample(real, flushes=False):
    """Every magnitude, the ranges where results overflow or vanish, and the neighbours of roots."""
    random = np.random.default_rng(0)
    anything = np.frombuffer(random.bytes(8000 * np.dtype(real).itemsize), real)
    ranges = [random.uniform(-reach, reach, 3000) for reach in (1, 6, 20, 150, 1100)]
    roots = [np.arange(1000) * np.pi / 2, 1 + random.normal(size=1000) * 1e-4]
    limits = np.finfo(real)
    edges = [limits.max, limits.min, limits.tiny, limits.smallest_subnormal, np.log(limits.max), limits.maxexp]
    x = np.concatenate([anything, *ranges, *roots, edges, SPECIAL]).astype(real)
    return x[~(np.abs(x) < limits.tiny) | (x == 0)] if flushes else x


def errors_in_ulp(actual, exact, of=None, flushes=False):
    """A wrong NaN or infinity has an infinite error."""
    limits, rounded = np.finfo(actual.dtype), exact.astype(actual.dtype)
    scale = np.abs(rounded if of is None else of)
    unit = np.spacing(np.minimum(scale, limits.max / limits.dtype.type(1.5))).astype(np.longdouble)
    errors = np.abs(actual - exact) / unit
    allowed = ((actual == rounded) & ~np.isfinite(errors)) | (np.isnan(actual) & np.isnan(exact))
    allowed |= (actual == 0) & (np.abs(exact) < (2.0**-119 if flushes else limits.tiny))
    return np.where(allowed, 0, np.where(np.isnan(errors), np.inf, errors))


def assert_within_4_ulp(actual, exact, arguments, of=None, flushes=False):
    good = errors_in_ulp(actual, exact, of, flushes) <= 4
    assert good.all(), f"{(~good).sum()} are off: {list(zip(arguments[~good], actual[~good], exact[~good]))[:5]}"


@pytest.mark.parametrize("name", EXACT)
def test_functions_of_one_argument(run, real, name):
    x = sample(real, run.flushes)
    y, exact = run(f"{name}_{real.__name__}", x=x, other=x), EXACT[name](x.astype(np.longdouble))
    if name in ("abs", "floor", "round", "relu"):
        same(y, exact)
    assert_within_4_ulp(y, exact, x, x if name == "gelu" else None, run.flushes)


def test_pow_follows_c(run, real):
    x, random = sample(real, run.flushes), np.random.default_rng(1)
    # Exponents that spread the results over the whole range; a negative base needs a whole one.
    other = random.uniform(-1.1, 1.1, x.size) * np.finfo(real).maxexp / np.log2(np.abs(x))
    other = np.concatenate([np.where(x < 0, np.rint(other), other), np.tile(SPECIAL, len(SPECIAL))]).astype(real)
    x = np.concatenate([x, np.repeat(SPECIAL, len(SPECIAL))]).astype(real)
    y = run(f"pow_{real.__name__}", x=x, other=other)
    assert_within_4_ulp(y, np.power(x.astype(np.longdouble), other), np.transpose([x, other]), None, run.flushes)


@pytest.mark.parametrize("name", ["atan2", "hypot"])
def test_functions_of_two_sides(run, real, name):
    x, random = sample(real, run.flushes), np.random.default_rng(1)
    # Sides of any two lengths, and of like lengths, whose squares overflow or vanish together.
    alike = x * random.uniform(-3, 3, x.size).astype(real)
    alike[(np.abs(alike) < np.finfo(real).tiny) & run.flushes] = 0
    other = np.concatenate([random.permutation(x), alike, -x])
    x = np.tile(x, 3)
    y, exact = run(f"{name}_{real.__name__}", x=x, other=other), OF_TWO[name](x.astype(np.longdouble), other)
    assert_within_4_ulp(y, exact, np.transpose([x, other]), None, run.flushes)


@pytest.mark.parametrize("name", "tan asin acos atan atan2 sinh cosh log10 cbrt erfc hypot".split())
def test_special_values_follow_c(run, real, name):
    x, other = np.repeat(SPECIAL, len(SPECIAL)).astype(real), np.tile(SPECIAL, len(SPECIAL)).astype(real)
    wide = x.astype(np.longdouble)
    exact = OF_TWO[name](wide, other) if name in OF_TWO else EXACT[name](wide)
    y = run(f"{name}_{real.__name__}", x=x, other=other)
    assert_within_4_ulp(y, exact, np.transpose([x, other]))
    same(np.signbit(y[~np.isnan(exact)]), np.signbit(exact[~np.isnan(exact)]))
    at_limits = np.isin(np.abs(x), [0, np.inf])
    same(y[at_limits], exact[at_limits].astype(real))


@pytest.mark.parametrize("target", TARGETS[1:])
def test_whole_results_are_exact_on_lanes(build, ckgen, target):
    run, roots, powers = Runner(build, ckgen, SPEC, target), np.arange(-255.0, 256), np.arange(11.0)
    same(run("cbrt_float32", x=roots**3, other=roots), roots)
    same(run("log10_float32", x=10**powers, other=powers), powers)
    same(run("hypot_float32", x=3 * roots, other=4 * roots), 5 * np.abs(roots))


def test_fma_rounds_once(run, real):
    x = np.random.default_rng(0).uniform(1, 2, 301).astype(real)
    other = 1 / x
    exact = [float(Fraction(float(a)) * Fraction(float(b)) - 1) for a, b in zip(x, other)]
    same(run(f"fma_{real.__name__}", x=x, other=other), np.array(exact, real))


def test_ldexp(run, real):
    x = sample(real, run.flushes)
    powers = (
        np.random.default_rng(1).integers(-2, 2, x.size, endpoint=True) * np.finfo(real).maxexp + np.arange(x.size) % 99
    )
    powers[::50], powers[1::50] = 2**40, -(2**40)
    exact = np.ldexp(x.astype(np.longdouble), np.clip(powers, -5000, 5000))
    y = run(f"ldexp_{real.__name__}", x=x, other=powers)
    assert_within_4_ulp(y, exact, np.transpose([x, powers]), None, run.flushes)
