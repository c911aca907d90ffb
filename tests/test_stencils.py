"""Stencils in blocks with halos, and loops with an interior, are right at every edge and stay within their tensors."""

import numpy as np
import pytest
from conftest import ROOT
from runner import FORMS, GuardedRunner, same, whole

SPEC = ROOT / "tests/kernels/stencils.ck"
IMAGES = [(0, 5), (5, 0), (1, 1), (2, 150), (7, 33), (700, 261), (9000, 5)]
LENGTHS = [0, 1, 2, 3, 16, 33, 64, 65, 300]
STREAMED = 2**21 + 5  # elements of f32


@pytest.fixture(params=FORMS)
def run(request, build, ckgen):
    return GuardedRunner(build, ckgen, SPEC.read_text(), request.param)


def read(x, places, otherwise):
    """x[places] ?? otherwise"""
    padded = np.concatenate([x, np.full((1, *x.shape[1:]), otherwise, x.dtype)])
    return padded[np.where((places >= 0) & (places < len(x)), places, len(x))]


def moved(x, by, axis=0, otherwise=0):
    return read(x.swapaxes(0, axis), np.arange(x.shape[axis]) + by, otherwise).swapaxes(0, axis)


def clamped(x, by, axis):
    return x.take(np.clip(np.arange(x.shape[axis]) + by, 0, x.shape[axis] - 1), axis)


@pytest.mark.parametrize(
    ("kernel", "sign"),
    [
        ("twice", "l is in each share's workspace, within the loop over y_block"),
        ("ahead", "a is in each share's workspace, within the loop over i_block"),
        ("short_rows", "total: sum"),
        ("short_rows", "for n_c <"),
    ],
)
def test_the_form_is_chosen(ckgen, kernel, sign):
    assert sign in ckgen("explain", SPEC, "-k", kernel, "-t", "avx2").stdout


def test_halos_fit_clamped_rows(ckgen):
    explained = ckgen("explain", SPEC, "-k", "sobel", "-t", "avx2", "--strategy", "every-form").stdout
    assert "for y_block in the blocks of y" in explained


@pytest.mark.parametrize("kernel", ["correlation", "reflected"])
def test_edges_need_no_gather(ckgen, kernel):
    lowered = ckgen("explain", SPEC, "-k", kernel, "-t", "avx2", "--dump", "lower").stdout
    assert "f32[] = load" in lowered
    assert "gather" not in lowered


def test_chains_of_stencils(run):
    def laplacian(u):
        return sum(moved(u, by, axis) for by in (-1, 1) for axis in (0, 1)) - 4 * u

    for shape in IMAGES:
        same(run("twice", u=whole(*shape)), laplacian(laplacian(whole(*shape))))
    for count in (0, 1, 70, 2**14, 2**14 + 1, 200001):
        x = whole(count + 8)
        a = np.sqrt(abs(x[:-4] + x[2:-2] + x[4:]))
        same(run("ahead", x=x, N=count), np.maximum(a[:-4], a[1:-3]) - a[4:])


def test_a_chain_of_clamped_stencils_of_bytes(run):
    for shape in IMAGES:
        p = np.random.default_rng(0).choice([0, 1, 100, 254, 255], shape)
        e, d = abs(3 * clamped(p, -1, 1) - 2 * p) + 5 * clamped(p, 1, 1), clamped(p, 1, 1) - clamped(p, -1, 1)
        edges = abs(clamped(e, 1, 0) - clamped(e, -1, 0)) + abs(clamped(d, -1, 0) + d) > 300
        same(run("sobel", p=p), np.where(edges, 255, np.maximum(d, 0)))


def test_short_rows_under_offsets(run):
    for count in LENGTHS:
        x = whole(count, 3)
        y, total = run("short_rows", x=x)
        same(y, moved(x, -1, otherwise=7) - moved(x, 2))
        same(total, (x * moved(x, 1, otherwise=1)).sum())


def test_a_border_that_comparisons_pick(run):
    for shape in [*IMAGES, (STREAMED // 1000, 1003)]:
        u, (y, x) = whole(*shape), np.indices(shape, sparse=True)
        same(run("border", u=u), np.where((y == 0) | (x < 2) | (x == shape[1] - 1), u, moved(u, -1) - moved(u, 1, 1)))


def test_remainders_and_reflections(run):
    for count in [*LENGTHS, STREAMED]:
        x, i = whole(count), np.arange(count)
        same(run("reflected", x=x), read(x, abs(i - 2), 5) + 16 * read(x, count - 1 - abs(count - 3 - i), 5))
        for by in [0, 1, -17, count, -3 * count - 1, 2**32, 2**63 - 2, -(2**63)] if count < STREAMED else [19]:
            y, z = run("wrapped", x=x, by=by)
            same(y, np.roll(x, 1) + 16 * np.roll(x, -3) + 256 * x[::-1])
            same(z, x[(i + by) % max(count, 1)] + 16 * read(x, i + by, 5))


@pytest.mark.parametrize(
    "start",
    [
        [0, 0, 1, 70, 71, 200],
        [-70, 3, 150, 330, 100, 201],
        [2**63 - 90, 2**63 - 1, -(2**63), 70 - 2**63],
        [2**32, 2**32 + 70],
    ],
)
def test_offsets_from_data(run, start):
    a, x, column = whole(200), whole(30), np.random.default_rng(0).choice([*range(-1, 32), 2**31 - 1, -(2**31)], 200)
    rows = [np.array(range(first, end), "i8") for first, end in zip(start, start[1:])]
    expected = [(read(a, row, 1) * read(x, read(column, row, -1), 2)).sum() for row in rows]
    same(run("sparse", start=start, column=column, a=a, x=x, R=len(rows)), expected)


def test_a_guard_that_the_loop_does_not_change(run):
    ids = np.array([0, 2, 3, 1, 1, 1, 1, 1, 1, -1, 0, 2**31 - 1, -(2**31), 2, 2, 0, 1])
    for experts, depth in [(0, 70), (3, 0), (3, 5), (3, 300)]:
        x, w = whole(len(ids), depth), whole(experts, depth)
        same(run("expert", id=ids, x=x, w=w), (x * read(w, ids, 1)).sum(1))


def test_remainders_in_a_sum_that_is_cut_into_blocks(run):
    x = whole(100000)
    same(run("correlation", x=x, by=54321), x @ (np.roll(x, -54321) + np.roll(x, 2)))


def test_a_stencil_of_sums_whose_extents_vary(ckgen):
    text = """kernel f[N, M](in x: f32[N, M], out y: f32[N, M]) {
      let total[i, j] = sum(a < min(i, N), b < M - j - 1: x[i, j])
      y[i < N, j < M] = (total[i - 3, j + 1] ?? 0) + (total[i, j - 16] ?? 0)
    }"""
    ckgen("check", ckgen.write("f.ck", text), "-t", "avx2", "N=20", "M=19")


def test_rows_that_are_read_by_their_groups_wait_for_all_tasks(ckgen):
    text = """kernel f[N, M](in x: f32[N, M], in w: f32[M, M], out y: f32[N, M]) {
      let a[i, j] = sum(k: x[i, k] * w[j, k])
      y[i, j] = sum(k: a[i // 2, k] * a[i, k] * w[k, j])
    }"""
    mapped = ckgen("explain", ckgen.write("f.ck", text), "-t", "c", "--strategy", "every-form", "--dump", "map").stdout
    assert "loop i_block" in mapped and "phase 1" in mapped
