"""A spec at a limit is accepted, one past it is refused by name, and no depth overflows the stack."""

import re
import resource

import numpy as np
import pytest
from conftest import PROGRAM


def scalar(expression, before=""):
    return f"{before}kernel f(in x: f32, out y: f32) {{ y = {expression} }}\n"


def of_rank(rank):
    indices, ones = ", ".join(f"i{at}" for at in range(rank)), ", ".join("1" * rank)
    return f"kernel f(out y: f32[{ones}]) {{ y[{indices}] = 1 }}"


def let_of_rank(rank):
    binders = ", ".join(f"i{at} < 1" for at in range(rank))
    return f"kernel f(out y: f32) {{ let a[{binders}] = 1 y = a[{', '.join('0' * rank)}] }}"


def with_variants(*counts):
    lines = "".join(f"specialize {size} = {', '.join(map(str, range(count)))}\n" for size, count in zip("AB", counts))
    return f"kernel f[A, B](out y: f32) {{ {lines} y = A + B }}"


def chain(depth, body):
    functions = "".join(f"fn g{at + 1}(x) = {body.format(f'g{at}')}\n" for at in range(depth))
    return scalar(f"g{depth}(x)", "fn g0(x) = x + 1\n" + functions)


def long_sum(terms):
    return scalar(" + ".join(["x"] * terms))


def parenthesised(depth):
    return scalar("(" * depth + "x" + ")" * depth)


def with_arguments(count):
    return scalar(f"g({', '.join('x' * count)})", f"fn g({', '.join(f'a{at}' for at in range(count))}) = a0\n")


def derived(count):
    kernels = "".join(f"kernel k{at + 1} = k{at}(real = f32)\n" for at in range(count))
    return "type real = f32 kernel k0(in x: real, out y: real) { y = x }\n" + kernels


def many_reads(count):
    """The slope at each read is the product of all the others."""
    product = " * ".join(f"(x[i + {at}] ?? 1)" for at in range(count))
    return f"kernel f[N](in x: f32[N], out y: f32[N]) {{ y[i] = {product} }}"


def kernel_chain(depth, body="y = {}(x)"):
    head = "kernel k{}(in x: f32[2], out y: f32[2])"
    callers = "".join(f"{head.format(at + 1)} {{ {body.format(f'k{at}')} }}\n" for at in reversed(range(depth)))
    return callers + head.format(0) + " { y[i] = x[i] + 1 }"


def with_record(size):
    return f"record r {{ a: u8[{size - 1}], b: u8 }} kernel f(in x: r[1], out y: i32) {{ y = x[0].a[0] }}"


TWICE = "let a = {0}(x) y = {0}(a)"
GRADIENT = "kernel derived = grad(f, x)"
LIMITS = {
    "file": (scalar("x").ljust(4 << 20), scalar("x").ljust((4 << 20) + 1), "limit of 4 MiB"),
    "nesting": (parenthesised(256), parenthesised(257), "nested more than 256 deep"),
    "rank": (of_rank(8), of_rank(9), "rank above 8"),
    "rank of a let": (let_of_rank(8), let_of_rank(9), "rank above 8"),
    "variants": (with_variants(64), with_variants(65), "more than 64 specialized variants"),
    "variants multiply": (with_variants(8, 8), with_variants(5, 13), "more than 64 specialized variants"),
    "operations": (long_sum(99_000), long_sum(100_002), "more than 100,000 operations"),
    "arguments": (with_arguments(256), with_arguments(257), "256"),
    "derived kernels": (derived(200), derived(20_000), "256"),
    "derivation": (chain(3, "{0}({0}(x))") + GRADIENT, many_reads(20_000) + GRADIENT, "1,000,000 operations"),
    "calls": (kernel_chain(64), kernel_chain(65), "64 deep"),
    "inlining of kernels": (kernel_chain(5, TWICE), kernel_chain(60, TWICE), "more than 100,000 operations"),
    "record": (with_record(1 << 20), with_record((1 << 20) + 1), "1 MiB"),
    "inlining": (chain(12, "{0}({0}(x))"), chain(60, "{0}({0}(x))"), "more than 100,000 operations"),
}


def small_stack():
    """What a thread is often given: recursion in proportion to the spec would need far more."""
    resource.setrlimit(resource.RLIMIT_STACK, (2 << 20, 2 << 20))


def little_of_everything():
    """A limit that were tested late would run out of these first. A sanitizer needs far more addresses."""
    small_stack()
    if b"__asan_init" not in PROGRAM.read_bytes():
        resource.setrlimit(resource.RLIMIT_AS, (3 << 29, 3 << 29))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


@pytest.mark.parametrize("limit", LIMITS)
def test_each_limit(ckgen, limit):
    within, past, message = LIMITS[limit]
    ckgen(ckgen.write("within.ck", within), "-t", "c", "-o", "out", preexec_fn=small_stack)
    error = ckgen(ckgen.write("past.ck", past), "-o", "out", status=1, preexec_fn=little_of_everything).stderr
    assert message in error and "limit" in error


@pytest.mark.parametrize(
    ("opening", "closing"),
    [("(", ")"), ("- ", ""), ("!", ""), ("exp(", ")"), ("x ? ", " : x"), ("x[0] ?? ", ""), ("x[", "]")],
)
def test_each_kind_of_nesting_is_limited(ckgen, opening, closing):
    spec = ckgen.write("deep.ck", scalar(opening * 100_000 + "x" + closing * 100_000))
    assert "which is the limit" in ckgen(spec, "-o", "out", status=1, preexec_fn=little_of_everything).stderr


@pytest.mark.parametrize(
    ("text", "expected"),
    [(long_sum(99_000), 198_000), (chain(50_000, "{}(x) + 1"), 50_003), (scalar("x < 0 ? 1 : " * 30_000 + "x"), 2)],
    ids=["sum", "calls", "choices"],
)
def test_deep_expressions_are_generated_and_interpreted(ckgen, text, expected):
    spec = ckgen.write("deep.ck", text)
    ckgen(spec, "-t", "avx2", "-o", "out", preexec_fn=small_stack)
    np.testing.assert_equal(ckgen.run(spec, {"x": 2}, "-t", "ref", preexec_fn=small_stack)["y"], expected)


def test_the_largest_dimension_can_be_explained(ckgen):
    """Found by the fuzzer: a length overflowed, and one estimate became too many times another for an integer."""
    text = f"""kernel f[E](in a: f64[5, 64], in u: f64[E, {2**63 - 1}, 7, 2], in g: f64[E, 5, 7, 2],
      out v: f64[E, 5, 7, 2]) {{
      v[e, k, j, i] = g[e, E << 65536, j, i] * sum(l: a[k, l] * u[e, 2, j % 1024, i & 63])
    }} kernel derived = grad(f, a, u, g)"""
    ratios = re.findall(r" (\S+)  (?:chosen; )?most of its time", ckgen("explain", ckgen.write("f.ck", text)).stdout)
    assert ratios and all(0 < float(ratio) < 1000 for ratio in ratios)
