"""What statements, extents, fallbacks, scans and names mean, against NumPy."""

import numpy as np
import pytest
from runner import EVERY_TARGET, Runner, same, whole


@pytest.fixture(params=EVERY_TARGET)
def run(request, build, ckgen, root):
    return Runner(build, ckgen, (root / "tests/kernels/statements.ck").read_text(), request.param)


def test_a_statement_reads_everything_before_it_stores(run):
    x, square = whole(131), whole(37, 37)
    same(run("reverse", x=x), [x[::-1] + 1, x, x[::-1] + 1])
    same(run("flip", x=square), square.T)


def test_indexed_stores_skip_keep_the_last_and_add(run):
    x, old = whole(7, 37), whole(50)
    at = np.random.default_rng(0).choice([-(2**63), -1, 50, 2**32, 2**62, *range(0, 50, 2), 49], x.shape)
    last, total = old.copy(), old.copy()
    for place, value in zip(at.flat, x.flat):
        if 0 <= place < 50:
            last[place] = value
            total[place] += value
    same(run("put", x=x, at=at, last=old, total=old), [last, total])


def test_index_order_is_that_of_first_appearance(run):
    x, expected = whole(19, 21), np.full(40, 9)
    for j, i in np.ndindex(21, 19):
        expected[j + i] = x[i, j]
    same(run("index_order", x=x, y=np.full(40, 9)), expected)


@pytest.mark.parametrize("count", [0, 17, 30])
def test_a_written_extent_and_a_diagonal(run, count):
    x, square = run("part", x=whole(19), square=whole(19, 19), K=count)
    same(x, np.where(np.arange(19) < count, np.arange(19), whole(19)))
    same(square, whole(19, 19) + np.diag(x))


def test_adding_rounds_and_saturates_once(run):
    """Step by step, 2048 + 1 would round back to 2048, and the byte would stick at 127."""
    half, byte = run(
        "round_once", at=[0] * 4 + [1] * 2, step=[100, 100, -100, -99, 99, 99], half=[2048, 0], byte=[5, 5]
    )
    same(half, [2052, 2])
    same(byte, [6, 127])


def test_extents_that_depend_on_indices_and_data(run):
    x, count = whole(37), np.arange(-3, 71, 2)
    padded = np.concatenate([x, np.full(40, 100)])
    ragged, where = [padded[: max(end, 0)].sum() for end in count], [x[:i].argmax() if i else -1 for i in range(37)]
    same(run("extents", x=x, count=count), [x.cumsum(), ragged, where])


def test_dimensions_are_compared_as_polynomials(run):
    same(run("polynomial", a=whole(21), b=whole(21) + 1, N=6, M=3), whole(21) @ (whole(21) + 1))


@pytest.mark.parametrize("length", [0, 3, 50])
def test_fallbacks_chain_bind_tightly_and_give_an_extent_last(run, length):
    x, front = whole(37), whole(length)
    y, total = run("fallback", x=x, front=front)
    same(y, [2 * (front[i] if i < length else x[i - 5] if i >= 5 else -x[i]) for i in range(37)])
    same(total, front.sum())


def test_a_fallback_checks_each_dimension(run):
    x, at = whole(7, 37), [-(2**63), -1, 0, 1, 20, 2**32, 2**63 - 1]
    expected = [[x[i, j + at[i]] if 0 <= j + at[i] < 37 else 9 for j in range(37)] for i in range(7)]
    same(run("each_dimension", x=x, at=at), expected)


def test_computed_subscripts(run):
    same(run("groups", k=whole(7), z=whole(70), H=35), whole(7).repeat(5) + whole(70)[1::2])


@pytest.mark.parametrize("steps", [0, 1, 37])
def test_a_reverse_scan_reads_what_a_forward_one_kept(run, steps):
    x, start = whole(19, steps), whole(19)
    y, last = run("scans", x=x, start=start)
    same(last, start + x.sum(1))
    same(y, np.maximum.accumulate((start[:, None] + x.cumsum(1))[:, ::-1], axis=1)[:, ::-1] - last[:, None])


def test_a_carry_is_read_across_its_elements(run):
    history, y = run("rotate", x=whole(37), history=whole(5, 37))
    state = whole(37)
    for actual, old in zip(history, whole(5, 37)):
        state = np.roll(state, -1) + old
        same(actual, state)
    same(y, state)


def test_a_carry_is_an_integer_unless_it_is_assigned_a_real(run):
    y, halves = run("fibonacci", T=90)
    expected = [1, 1]
    while len(expected) < 90:
        expected.append(expected[-1] + expected[-2])
    assert y.tolist() == expected
    same(halves, 2.0**-90)


def test_declared_names_hide_built_ins_and_name_spaces_are_separate(run):
    same(run("names", pi=whole(19), sum=np.ones(19), inf=3), (whole(19) + 2) * 3 + 19)


@pytest.mark.parametrize("shape", [(1, 16), (3, 16), (3, 17), (2, 16), (2, 0)])
def test_specialized_and_derived_kernels(run, shape):
    for name, dtype in [("tuned", np.float32), ("tuned_f16", np.float16), ("tuned_i8", np.int8)]:
        y = run(name, x=whole(*shape))
        assert y.dtype == dtype
        same(y, whole(*shape).sum(1) + 1)


def test_the_highest_rank(run):
    x = whole(2, 1, 3, 1, 2, 2, 1, 19)
    same(run("rank_eight", x=x), x.T)
