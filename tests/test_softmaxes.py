"""A softmax in blocks of keys gives what its formula does, and reads no key that a row does not take."""

import numpy as np
import pytest
from conftest import ROOT
from runner import FORMS, GuardedRunner, Runner, same, whole

SPEC = ROOT / "tests/kernels/softmaxes.ck"
SHAPES = [(2, 0, 5, 8), (1, 3, 7, 0), (2, 9, 40, 5), (2, 1, 1100, 64), (1, 3, 9000, 17), (1, 207, 531, 48)]


@pytest.fixture(params=[FORMS[0], FORMS[0] + " every-form", FORMS[1]])
def run(request, build, ckgen):
    return GuardedRunner(build, ckgen, SPEC.read_text(), request.param)


def inputs(heads, tokens, keys, size, groups=None):
    random = np.random.default_rng(keys)
    k, v = random.normal(size=(2, groups or heads, keys, size)).astype("f2").astype("f4")
    return {"q": 3 * random.normal(size=(heads, tokens, size)).astype("f4"), "k": k, "v": v}


def attend(q, k, v, sees, bias=0):
    k, v = (np.repeat(each, len(q) // len(each), 0).astype("f8") for each in (k, v))
    scores = np.where(sees, q @ k.swapaxes(1, 2) / np.sqrt(max(q.shape[2], 1)) + bias, -np.inf)
    weights = np.exp(scores - scores.max(2, keepdims=True, initial=-1e300))
    return weights @ v / np.maximum(weights.sum(2, keepdims=True), 1)


def earlier(tokens, keys):
    return np.arange(keys) <= keys - tokens + np.arange(tokens)[:, None]


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-5)


@pytest.mark.parametrize("kernel", ["causal", "added", "chosen", "ranges", "grouped"])
def test_the_forms_are_chosen(ckgen, kernel):
    explained = ckgen("explain", SPEC, "-k", kernel, "-t", "avx2").stdout
    assert "v_panel is in each share's workspace" in explained
    assert "y_sum_parts is in the workspace" in explained or "y_parts is in the workspace" in explained


@pytest.mark.parametrize("shape", SHAPES)
def test_causal(run, shape):
    given = inputs(*shape)
    close(run("causal", **given), attend(**given, sees=earlier(*shape[1:3])))
    for heads, groups in [(6, 2), (3, 3)]:
        given = inputs(heads, *shape[1:], groups)
        close(run("grouped", **given), attend(**given, sees=earlier(*shape[1:3])))


@pytest.mark.parametrize("shape", SHAPES)
def test_masks(run, shape):
    given, random = inputs(*shape), np.random.default_rng(0)
    places = np.arange(shape[2])
    window = abs(places - random.integers(0, shape[2], (shape[1], 1))) < 70
    for sees in (earlier(*shape[1:3]), window, window & (places % 3 == 0)):
        bias = random.normal(size=sees.shape).astype("f2")
        close(run("added", **given, mask=np.where(sees, bias, -np.inf)), attend(**given, sees=sees, bias=bias))
        sees = sees & (np.arange(shape[1]) != 2)[:, None]
        close(run("chosen", **given, sees=sees), attend(**given, sees=sees))


@pytest.mark.parametrize("shape", SHAPES)
def test_ranges_from_data(run, shape):
    given, places, rows = inputs(*shape), np.arange(shape[2]), np.arange(shape[1])
    wild = np.random.default_rng(0).integers(-300, shape[2] + 300, (2, shape[1]))
    for first, end in (wild, (rows // 50 * 50, rows + 300), (rows * 0, rows * 0)):
        sees = (first[:, None] <= places) & (places < end[:, None])
        close(run("ranges", **given, first=first, end=end), attend(**given, sees=sees))


def test_a_nan_reaches_only_the_rows_that_take_it(run):
    for name in "kv":
        given = inputs(1, 300, 300, 16)
        given[name][0, 270, 3] = np.nan
        rows = np.arange(300)
        same(np.isnan(run("causal", **given)[0]).any(1), rows >= 270)
        given[name][0, 270, 3], given[name][0, 100, 3] = 0, np.nan
        same(np.isnan(run("ranges", **given, first=rows - 20, end=rows + 1)[0]).any(1), (rows >= 100) & (rows <= 120))


def test_a_row_that_is_all_masked_is_nan(run):
    mask = np.zeros((20, 600))
    mask[7] = -np.inf
    same(np.isnan(run("added", **inputs(1, 20, 600, 16), mask=mask)[0]).all(1), np.arange(20) == 7)


def test_log_sum_exp(run):
    x = 50 * np.random.default_rng(0).normal(size=(3, 40000)).astype("f4")
    x[1, :30000], x[2, -1] = -np.inf, 1e30
    np.testing.assert_allclose(run("log_sum_exp", x=x), np.logaddexp.reduce(x.astype("f8"), 1), rtol=1e-6)


def test_shifts_that_do_not_follow_the_maximum(run):
    x = np.zeros((2, 600))
    x[:, ::100] = 200
    for sums in run("other_shifts", x=x, sign=-1):
        same(sums, [594, 594])


def test_tiles_of_a_triangle(run):
    for rows, columns in [(0, 3), (1, 1), (13, 70), (301, 33), (1100, 2)]:
        a, b = whole(rows, rows), whole(rows, columns)
        y, z = run("triangle", a=a, b=b)
        same(y, np.tril(a) @ b)
        same(z, (np.tril(a[::-1])[::-1] * a[:1]).sum(1))


def test_through_the_printer_of_c(build, ckgen):
    given, rows = inputs(2, 100, 600, 40), np.arange(100)
    run = Runner(build, ckgen, SPEC.read_text(), FORMS[2].split()[0], "-k", "ranges")
    sees = (3 * rows[:, None] <= np.arange(600)) & (np.arange(600) < 400 + rows[:, None])
    close(run("ranges", **given, first=3 * rows, end=400 + rows), attend(**given, sees=sees))
