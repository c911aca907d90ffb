"""Windows, short vectors and scattered rows give what their plain forms would."""

import numpy as np
import pytest
from conftest import ROOT
from runner import FORMS, GuardedRunner, same, whole

SPEC = ROOT / "tests/kernels/windows.ck"
LENGTHS = [0, 1, 9, 17, 100, 1001]


@pytest.fixture(params=FORMS)
def run(request, build, ckgen):
    return GuardedRunner(build, ckgen, SPEC.read_text(), request.param)


def integers(low, high, dtype, *shape):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


@pytest.mark.parametrize(
    ("kernel", "sign"),
    [
        ("box", "for j < 17"),
        ("leading", "for j < 5"),
        ("forces", "weight is in registers"),
        ("add_rows", "table_sum_count"),
        ("binned", "they take the lanes in turn"),
    ],
)
def test_the_form_is_chosen(ckgen, kernel, sign):
    assert sign in ckgen("explain", SPEC, "-k", kernel, "-t", "avx512").stdout


def test_windows_that_the_ends_cut_short(run):
    for length in LENGTHS:
        x = whole(length)
        same(run("box", x=x), [x[max(i - 8, 0) : i + 9].sum() for i in range(length)])
        same(run("leading", x=x), [x[i : i + 5].sum() for i in range(length)])
        for reach in (0, 5, 70):
            same(run("trailing", x=x, K=reach), [x[max(i - reach, 0) : i + 1].max() for i in range(length)])


def test_integer_taps(run):
    for shape in [(1, 1), (2, 3), (9, 200)]:
        cell = integers(0, 2, np.uint8, *shape)
        around = sum(np.roll(cell, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)) - cell
        same(run("life", cell=cell), (around == 3) | ((around == 2) & (cell == 1)))


def test_sums_that_are_taken_apart(run):
    for length in LENGTHS:
        place = whole(length, 3)
        offsets = place[None] - place[:, None]
        same(run("forces", place=place), ((offsets**2).sum(2, keepdims=True) * offsets).sum(1))
    (r, s, t), d = whole(3, 7, 5, 5, 5), whole(5, 5)
    wanted = np.einsum("il,ekjl->ekji", d, r) + np.einsum("jl,ekli->ekji", d, s) - np.einsum("kl,elji->ekji", d, t)
    same(run("divergence", r=r, s=s, t=t, d=d), wanted)


def test_a_crowded_row_among_rare_ones_loses_no_term(run):
    row = integers(-2, 502, np.int32, 3000)
    row[::3] = 7
    x, table = np.ones((3000, 37), np.float32), whole(500, 37)
    table[7] = 2**24  # to which an f32 cannot add 1
    wanted, inside = table.astype(np.float64), (row >= 0) & (row < 500)
    np.add.at(wanted, row[inside], x[inside])
    same(run("add_rows", row=row, x=x, table=table), wanted.astype(np.float32))


def test_bins_that_the_lanes_work_out(run):
    for length in [*LENGTHS, 50_001]:
        x = whole(length)
        bins = np.floor(x * 1.5).astype(int) + 5
        same(run("binned", x=x, count=np.ones(12, np.int32)), 1 + np.bincount(bins[bins >= 0], minlength=12))


def test_short_rows_within_lanes(run):
    for length in LENGTHS:
        over, under = integers(0, 256, np.uint8, 2, length, 4)
        alpha = over[:, 3:].astype(int)
        same(run("blend", over=over, under=under), (over * alpha + under * (255 - alpha)) // 255)
        x = integers(-128, 128, np.int8, length, 3)
        same(run("mirrored", x=x), np.minimum(x[:, ::-1].astype(int) * [1, -1, 1], 127))
        pairs = whole(length, 2)
        same(run("swapped", x=pairs), np.stack([pairs[:, 1] - pairs[:, 0], pairs[:, 0]], 1))


def test_check_allows_for_terms_that_cancel_in_a_row(ckgen):
    assert "ok" in ckgen("check", SPEC, "-k", "add_rows", "-t", "jit", "N=600", "V=100", "D=64").stdout


def test_the_places_of_pairs_are_not_stored(ckgen):
    assert "count_at" not in ckgen("explain", SPEC, "-k", "pairs", "-t", "c,avx2").stdout


def test_integers_on_their_way_to_reals_keep_their_sums(ckgen):
    text = """kernel scaled[N, B](in x: f32[B, 4, 16], in w: i16[N, B, 4, 16], in s: u8[N, B, 4], out y: f32[N]) {
      let q[b, g, i] = i16(round(x[b, g, i]))
      let part[n, b, g] = sum(i: q[b, g, i] * w[n, b, g, i])
      let block[n, b] = sum(g: part[n, b, g] * s[n, b, g])
      y[n] = sum(b: 0.5 * block[n, b])
    }"""
    explained = ckgen("explain", ckgen.write("scaled.ck", text), "-t", "avx512", "-DN=512", "-DB=64").stdout
    assert "block: sum" in explained
