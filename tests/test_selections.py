"""Rows that pick the same matrix are multiplied together, and the greatest elements are found in about one pass."""

import numpy as np
import pytest
from conftest import ROOT
from runner import FORMS, GuardedRunner, same, whole

SPEC = ROOT / "tests/kernels/selections.ck"


@pytest.fixture(params=FORMS[:2])
def run(request, build, ckgen):
    return GuardedRunner(build, ckgen, SPEC.read_text(), request.param)


@pytest.mark.parametrize(
    ("kernel", "sign"),
    [
        *((kernel, "N >= 1024") for kernel in ("greatest", "places", "edited")),
        *((kernel, "for matrix") for kernel in ("experts", "byte_experts", "clamped", "gated")),
    ],
)
def test_the_form_is_chosen(ckgen, kernel, sign):
    assert sign in ckgen("explain", SPEC, "-k", kernel, "-t", "avx2").stdout


@pytest.mark.parametrize(("count", "taken"), [(5, 3), (1024, 0), (1024, 1024), (1025, 7), (70001, 40)])
def test_the_greatest_come_in_order_and_ties_by_place(run, count, taken):
    x = np.random.default_rng(count).integers(-300, 300, (2, count)).astype("f4")
    x[1, -1], x[1, count // 2] = np.inf, np.nan
    order = np.argsort(-np.where(np.isnan(x), 2e38, np.minimum(x, 1e38)), 1, kind="stable")[:, :taken]
    place, value = run("greatest", x=x, K=taken)
    same(place, order)
    same(value, np.take_along_axis(x, order, 1))


def test_changes_at_any_place(run):
    for count in (9, 1024, 3001):
        x, at = whole(count), np.array([0, count - 1, count, -1, 2**62, -(2**63), 5, 5, count // 2, 256])
        change, now, totals, leasts = 5 * whole(len(at)), x.copy(), [], []
        for place, amount in zip(at[::-1], change[::-1]):
            now[np.arange(count) == place] += amount
            totals.insert(0, now @ x)
            leasts.insert(0, now.min())
        for actual, expected in zip(run("edited", x=x, at=at, change=change), (totals, leasts, now)):
            same(actual, expected)


def picked(w, picks, otherwise):
    inside = (picks >= 0) & (picks < len(w))
    return np.concatenate([w, np.full((1, *w.shape[1:]), otherwise, w.dtype)])[np.where(inside, picks, len(w))]


@pytest.mark.parametrize(("tokens", "experts", "rows"), [(0, 0, 3), (5, 0, 3), (1, 8, 20), (9, 3, 5), (67, 5, 83)])
def test_experts(run, tokens, experts, rows):
    random = np.random.default_rng(tokens)
    picks = random.choice([-(2**31), -1, 0, 0, 0, 0, 2, 3, 4, 5, 2**31 - 1], (tokens, 2))
    w, x = whole(experts, rows, 37), whole(tokens, 37)
    same(run("experts", w=w, id=picks, x=x), np.einsum("tunk,tk->tun", picked(w, picks, 1), x) + [[0], [1]])
    gates = whole(tokens, 2)
    same(run("gated", w=w, id=picks, g=gates, x=x), np.einsum("tunk,tk,tu->tn", picked(w, picks, 1), x, gates))
    picks = picks[:, 0].clip(-9, 9)
    same(run("skipping", w=w, id=picks, x=x), np.einsum("tnk,tk,t->tn", picked(w, picks, 1), x, picks >= 0))
    if experts:
        same(run("clamped", w=w, id=picks, x=x), np.einsum("tnk,tk->tn", w[picks.clip(0, experts - 1)], x))
    outside = picks * ((picks < 0) | (picks >= experts)) * x.sum(1)
    same(run("scaled", w=w, id=picks, x=x), np.einsum("tnk,tk->tn", picked(w, picks, 0), x) + outside[:, None])
    w, x = random.integers(0, 256, (experts, rows, 3, 16)), random.integers(-128, 128, (tokens, 3, 2, 16))
    levels = (picked(w, picks, 0)[..., None, :] >> [[0], [4]] & 15) - 8
    same(run("byte_experts", w=w, id=picks, x=x), np.einsum("tnbci,tbci->tn", levels, x) / 2)
