"""Contractions are blocked and packed wherever they stand, and every class of call gives the exact result."""

import re

import numpy as np
import pytest
from generated import TARGETS, JitLibrary
from runner import Runner, same, whole

# Each side of the blocks' lengths, and of the classes' bounds.
SHAPES = [(1, 1, 1), (5, 3, 130), (70, 1, 300), (17, 15, 257), (33, 257, 513), (485, 70, 40), (40, 300, 3), (40, 70, 0)]


@pytest.fixture(
    params=[
        (target, "--strategy", strategy)
        for target in TARGETS[1:]
        for strategy in ["every-class", "every-form", "every-piece"]
    ]
)
def run(request, build, ckgen, root):
    return Runner(build, ckgen, (root / "tests/kernels/products.ck").read_text(), *request.param, level="-O0")


@pytest.mark.parametrize("target", ["avx2", "avx512"])
@pytest.mark.parametrize("kernel", ["plain", "chained", "side_by_side", "scaled", "scaled_first"])
def test_large_calls_are_blocked_and_others_have_their_own_variant(ckgen, root, kernel, target):
    explained = ckgen("explain", root / "tests/kernels/products.ck", "-k", kernel, "-t", target).stdout
    assert re.search("_panel is in .*, within the loop over k_block", explained)
    assert 2 <= explained.count(f"{kernel} for {target}") <= 7


def test_products(run):
    for m, n, k in SHAPES:
        x, w, v, y, scale = whole(m, k), whole(n, k), whole(n, k), whole(m, n), whole(k)
        same(run("plain", a=x, b=w.T), x @ w.T)
        same(run("turned", a=x.T, b=w, c=y), y + x @ w.T)
        same(run("chained", x=x, w=w, v=v.T), np.clip(x @ w.T, 0, 5) @ v)
        same(run("side_by_side", x=x, w=w, v=v), np.maximum(x @ w.T, 0) - x @ v.T)
        same(run("scaled", x=x, w=w, scale=scale), x * scale @ w.T)
        same(run("scaled_first", x=x, w=w, scale=scale), x * scale @ w.T)
        d_x, d_w = run("scaled_backward", x=x, w=w, scale=scale, d_y=y)
        same(d_x, y @ w * scale)
        same(d_w, y.T @ x * scale)


def test_a_product_in_a_scan(run):
    for steps, m, n in [(1, 1, 1), (3, 40, 300), (40, 17, 70)]:
        x, w, h = whole(steps, m, n), whole(n, n), np.zeros((m, n))
        for y, step in zip(run("stepped", x=x, w=w), x):
            h = np.clip(step + h @ w.T, -3, 3)
            same(y, h)


@pytest.mark.parametrize("kernel", ["plain", "chained", "scaled_backward"])
def test_blocks_shrink_for_more_shares_and_keep_their_bits(build, ckgen, root, jit, kernel):
    library = Runner(build, ckgen, (root / "tests/kernels/products.ck").read_text(), TARGETS[-1], level="-O0").library
    compiled, sizes = JitLibrary(jit, library.spec.parent, TARGETS[-1]), {"M": 130, "N": 333, "K": 300}
    for shares in [1, 3, 11]:
        values = library.kernels[kernel].sample(sizes)
        assert compiled.bits(kernel, sizes, values, range(shares)[::-1]) == library.bits(kernel, sizes)


def test_a_running_total_of_blocks_is_not_kept_in_registers(ckgen, root):
    """It is read before it is first stored."""
    for target in ["avx2", "avx512"]:
        options = ["-k", "side_by_side", "-t", target, "--strategy", "lanes-k-split", "-o", ckgen.folder]
        ckgen(root / "tests/kernels/products.ck", *options)
        assert "k_block" in (ckgen.folder / "products.c").read_text()
