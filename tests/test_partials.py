"""Reductions and scatters that are taken in parts, or in another order, give the same on any number of shares."""

import numpy as np
import pytest
from conftest import ROOT
from runner import FORMS, GuardedRunner, same, whole

SPEC = ROOT / "tests/kernels/partials.ck"
LONG = 70001
SCATTERS = [(0, 5), (9, 0), (300, 2), (3000, 5000), (LONG, 37)]


@pytest.fixture(params=FORMS)
def run(request, build, ckgen):
    return GuardedRunner(build, ckgen, SPEC.read_text(), request.param)


def random_groups(count, bins, dtype):
    """Some are out of range, and none is 1."""
    limits = np.iinfo(dtype)
    pool = np.array([0, *range(2, bins + 2), -1, limits.min, limits.max, (limits.max + 1) // 2 + 1], dtype)
    return np.random.default_rng(count).choice(pool, count)


def scattered(operation, old, groups, terms):
    new, inside = old.astype("f8"), (groups >= 0) & (groups < len(old))
    with np.errstate(invalid="ignore"):
        operation.at(new, groups[inside], terms[inside])
    return new


@pytest.mark.parametrize(
    ("kernel", "signs"),
    [
        ("total", ["for i_block in the blocks of i: tasks"]),
        ("place", ["at_argmax_within: argmax"]),
        ("groups", ["total_sum_bins", "top_bins"]),
        ("counts", ["count_bins", "least_bins"]),
        ("add_rows", ["for owner in the shares"]),
        ("put", ["for owner in the shares"]),
        ("low_rank", ["y_part"]),
        ("trace", ["y_part"]),
    ],
)
def test_the_form_is_chosen(ckgen, kernel, signs):
    explained = ckgen("explain", SPEC, "-k", kernel, "-t", "avx2").stdout
    assert [sign for sign in signs if sign not in explained] == []


def test_a_long_sum(run):
    for count in (0, 1, 4096, 4097, 5 * LONG):
        same(run("total", x=whole(count)), (whole(count) ** 2).sum())
    x = np.random.default_rng(0).normal(size=5 * LONG).astype("f4")
    np.testing.assert_allclose(run("total", x=x), (x.astype("f8") ** 2).sum(), rtol=1e-6)


def test_argmax_gives_the_first_of_the_greatest(run):
    same(run("place", x=np.zeros((2, 0))), [-1, -1])
    for count in (1, 1024, 1025, LONG):
        x = whole(5, count)
        x[0, -1] = x[1, count // 2] = x[1, -1] = x[2, 0] = np.inf
        x[2, count * 2 // 3] = x[2, -1] = np.nan
        x[3], x[4, : count // 2], x[4, count // 2 :] = -np.inf, -0.0, 0.0
        same(run("place", x=x), x.argmax(1))
        same(run("place", x=x[2:3]), x[2:3].argmax(1))
        integers = np.full(count, -(2**63))
        same(run("integer_place", x=integers), 0)
        integers[count // 2], integers[-1] = 2**62, 2**62 + 1
        same(run("integer_place", x=integers), count - 1)


def test_scatters_of_reals(run):
    for count, bins in SCATTERS:
        group, x, old = random_groups(count, bins, "i4"), whole(count), whole(bins)
        old[1:2], x[count // 2 :][:2] = -0.0, [np.nan, np.inf][:count]
        total, top = run("groups", group=group, x=x, total=old, top=old)
        same(total, scattered(np.add, old, group, x))
        same(top, scattered(np.maximum, old, group, x))
        assert total[1:2].tobytes() == top[1:2].tobytes() == old[1:2].tobytes()


def test_an_indexed_sum_rounds_once(run):
    for count in (3001, LONG):
        total, _ = run("groups", group=np.zeros(count), x=np.ones(count), total=[2**24 + 2], top=[0])
        same(total, np.float32([2**24 + 2 + count]))


def test_scatters_of_integers_saturate_once(run):
    for count, bins in SCATTERS:
        group, x, old = random_groups(count, bins, "i8"), whole(count).astype("i1"), whole(bins).astype("i1") + 4
        x[: count // 2] = np.where(group[: count // 2] == 0, 127, x[: count // 2])
        group[count // 2 :][: count // 2], x[count // 2 :][: count // 2] = group[: count // 2], 1 - x[: count // 2]
        counted, total, least = run("counts", group=group, x=x, count=old, total=old, least=old)
        same(counted, np.minimum(scattered(np.add, old, group, np.ones(count)), 255))
        same(total, np.clip(scattered(np.add, old, group, x), -128, 127))
        same(least, scattered(np.minimum, old, group, x))


def test_scatters_of_rows(run):
    for count, bins, width in [
        (0, 3, 5),
        (40, 3, 0),
        (40, 70, 70),
        (256, 2, 9),
        (257, 2, 9),
        (9000, 5, 37),
        (9000, 300, 1),
    ]:
        group, x, w = random_groups(count, bins, "i4"), whole(count, width), whole(bins, width)
        same(run("add_rows", group=group, x=x, w=w), scattered(np.add, w, group, x))
    run("add_rows", group=np.zeros(9000), x=np.random.default_rng(0).normal(size=(9000, 3)), w=whole(2, 3))


def test_the_last_store_wins(run):
    for count, bins in SCATTERS:
        group, x = random_groups(count, bins, "i4"), np.arange(count, dtype="f4")
        same(run("put", group=group, x=x, y=np.full(bins, -1)), scattered(np.maximum, np.full(bins, -1), group, x**0.5))


def test_each_order_of_a_sum(run):
    for m, k, r, n in [(33, 70, 3, 65), (3, 70, 65, 33), (70, 33, 65, 2), (5, 0, 3, 4), (5, 3, 0, 4)]:
        x, a, b = whole(m, k), whole(k, r), whole(r, n)
        same(run("low_rank", x=x, a=a, b=b), x @ a @ b / 2)
    for size in (0, 1, 37):
        a, b, c = whole(3, size, size)
        same(run("trace", a=a, b=b, c=c), np.trace(a @ b @ c))


def test_a_strided_target_whose_wide_sums_have_merged_rows(run):
    group, x, w = random_groups(3000, 4, "i4"), whole(3000, 5, 3), whole(4, 5, 3)
    same(run("add_blocks", group=group, x=x, w=w), scattered(np.add, w, group, x))
