"""A `pow` with a constant exponent or base becomes cheaper operations, and keeps its bound and its special values."""

import re

import numpy as np
import pytest
from runner import EVERY_TARGET, Runner, same
from test_builtins import SPECIAL, assert_within_4_ulp, sample

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EXPONENTS = [0, 1, 2, 3, 4, 5, 6, 12, 31, 0.5, 1.5, 3.5, 4.5, -1, -2, -3, -4, -5, -32, -0.5, -1.5, -2.5, -3.5]
BASES = [1, 2, 0.25, 8, 10, 0.9, 1.0001]
POWERS = [("x[i]", exponent) for exponent in EXPONENTS] + [(base, "x[i]") for base in BASES]
CASES = [(target, "f32") for target in EVERY_TARGET[1:]]
CASES += [(target, "f64") for target in EVERY_TARGET[1:] if target not in ("metal", "et")]


def spec_of(item):
    stores = "\n".join(f"y[{row}, i] = pow({base}, {exponent})" for row, (base, exponent) in enumerate(POWERS))
    return f"kernel k[N](in x: {item}[N], out y: {item}[{len(POWERS)}, N]) {{\n{stores}\n}}"


def at_the_limits(real):
    """The neighbours of each argument at which a power overflows or becomes subnormal."""
    limits = np.finfo(real)
    results = np.array([limits.max, limits.tiny], np.longdouble)
    edges = [results ** (1 / np.longdouble(exponent)) for exponent in EXPONENTS if exponent]
    edges += [np.log2(results) / np.log2(np.longdouble(real(base))) for base in BASES[1:]]
    edges = np.concatenate(edges).astype(real)
    edges = edges[np.isfinite(edges), None]
    return np.concatenate([edges + np.arange(-4, 5) * np.spacing(edges), edges * np.linspace(0.5, 1.5, 9)], None)


@pytest.mark.parametrize(("target", "item"), CASES)
def test_bounds_and_special_values(build, ckgen, target, item):
    run, real = Runner(build, ckgen, spec_of(item), target), np.float32 if item == "f32" else np.float64
    x = np.concatenate([sample(real)[::9], at_the_limits(real), np.linspace(1, 1.2, 500), SPECIAL]).astype(real)
    x = x[~(np.abs(x) < np.finfo(real).tiny) | (x == 0)] if run.flushes else x
    wide = x.astype(np.longdouble)
    for (base, exponent), y in zip(POWERS, run("k", x=x)):
        operands = [wide if each == "x[i]" else np.full_like(wide, real(each)) for each in (base, exponent)]
        exact = np.power(*operands)
        assert_within_4_ulp(y, exact, np.transpose(operands), None, run.flushes)
        same(np.signbit(y[~np.isnan(y)]), np.signbit(exact[~np.isnan(y)]))
    counts = np.arange(7)
    for base, y in zip(BASES, run("k", x=counts)[len(EXPONENTS) :]):
        if base in (2, 8, 10):
            same(y, base**counts)


def calls_pow(ckgen, text, *options):
    ckgen.write("k.ck", text)
    dump = ckgen("explain", "k.ck", "--dump", "normalise", *options).stdout
    return "pow(" in re.sub(r"#.*", "", dump)


@pytest.mark.parametrize(
    ("body", "options", "calls"),
    [
        ("y[i] = pow(x[i], 3) - 2 * pow(x[i], -1.5) + pow(10, x[i])", [], False),
        ("let p = 2 + 1  y[i] = pow(x[i], p)", [], False),
        ("y[i] = pow(x[i], 1.3)", [], True),
        ("y[i] = pow(x[i], 33)", [], True),
        ("y[i] = pow(-2, x[i])", [], True),
        ("numerics strict  y[i] = pow(x[i], 2)", [], True),
        ("y[i] = sleef_pow(x[i], 2)", [], True),
        ("y[i] = pow(x[i], 2)", ["--math", "sleef"], True),
    ],
)
def test_which_powers_stay_calls(ckgen, body, options, calls):
    text = f"kernel k[N](in x: f32[N], out y: f32[N]) {{ {body} }}\nkernel slope = grad(k, x)"
    for kernel in ("k", "slope")[: 1 if calls else 2]:
        assert calls_pow(ckgen, text, "-k", kernel, *options) == calls
