"""Each special form of a kernel is chosen where it should be, and gives the plain form's results."""

import numpy as np
import pytest
from generated import TARGETS
from runner import EVERY_TARGET, Runner, same, whole


@pytest.fixture(params=EVERY_TARGET)
def run(request, build, ckgen, root):
    return Runner(build, ckgen, (root / "tests/kernels/forms.ck").read_text(), request.param)


@pytest.mark.parametrize(
    ("kernel", "sign"),
    [
        ("packed", "w_panel is in each share's workspace"),
        ("columns", "16 lanes x 16 registers"),
        ("narrowed", "for l < min(last[n] + 1, L)"),
        ("decaying", "strategies for sign, state, y,"),
        ("decaying", "strategies for held, y, state,"),
        ("columns", "chosen; most of its time goes to"),
        ("pairs", "for n < N: tasks, 16 lanes"),
        ("waiting", "power is in y, until that is stored"),
    ],
)
def test_the_form_is_chosen(ckgen, root, kernel, sign):
    explained = ckgen("explain", root / "tests/kernels/forms.ck", "-k", kernel, "-t", "avx512").stdout
    assert sign in explained


@pytest.mark.parametrize("shape", [(23, 70, 600), (25, 70, 600), (31, 257, 129)])
def test_a_packed_product(run, shape):
    x, w = whole(shape[0], shape[2]), whole(*shape[1:])
    same(run("packed", x=x, w=w), x @ w.T)


@pytest.mark.parametrize("strategy", ["lanes-k", "lanes-k-rows", "lanes-n-rows", "lanes-m", "scalar", "trivial"])
def test_a_packed_product_under_a_forced_strategy(build, ckgen, root, strategy):
    spec = (root / "tests/kernels/forms.ck").read_text()
    run = Runner(build, ckgen, spec, TARGETS[-1], "-k", "packed", "--strategy", strategy, level="-O0")
    x, w = whole(25, 600), whole(70, 600)
    same(run("packed", x=x, w=w), x @ w.T)


@pytest.mark.parametrize("shape", [(256, 241), (257, 300), (700, 513)])
def test_a_wide_tile_of_sums_over_several_runs(run, shape):
    same(run("columns", x=whole(*shape)), whole(*shape).sum(0))


def test_a_let_that_is_computed_only_as_far_as_it_is_read(run):
    q, keys, last = whole(5, 19), whole(5, 40, 19), [-7, 0, 16, 39, 42]
    scores = np.pad(np.einsum("nd,nld->nl", q, keys), [(0, 0), (0, 3)], constant_values=100)
    same(run("narrowed", q=q, keys=keys, last=last), [row[: max(end + 1, 0)].sum() for row, end in zip(scores, last)])


@pytest.mark.parametrize("steps", [0, 1, 3, 40])
@pytest.mark.parametrize("width", [32, 21])
def test_short_and_long_scans_of_an_inout_state(run, steps, width):
    x, rate, held = whole(2, steps, 70), whole(2, steps), whole(2, 70, width)
    state, y = run("decaying", x=x, rate=rate, state=held)
    for step in range(steps):
        held = held * (-1) ** rate[:, step, None, None] + x[:, step, :, None]
        same(y[:, step], held.sum(2))
    same(state, held)


@pytest.mark.parametrize("count", [1, 15, 16, 37])
def test_lanes_that_are_a_few_elements_apart(run, count):
    rows = np.arange(count)[:, None]
    same(run("pairs", x=whole(count, 2)), whole(count, 2)[:, ::-1] * [-1, 1])
    same(run("triples", x=whole(count, 3)), whole(count, 3)[:, ::-1] + rows)
    same(run("quads", x=whole(count, 4)), whole(count, 4)[:, ::-1] + rows)


def test_a_value_that_waits_in_its_output(run):
    powers = 2 ** np.abs(whole(3, 150))
    same(run("waiting", x=whole(3, 150)), powers * powers.sum(1, keepdims=True))


def test_truncation_within_small_bounds(run):
    x = np.tile([np.nan, np.inf, -np.inf, 1e30, -3e9, 127.9, -128.9, 128, -0.9, 6.99, -3.5], 5)
    truncated = np.trunc(np.nan_to_num(x))
    same(run("saturating", x=x), [np.clip(truncated, -128, 127), np.clip(truncated, -3, 7) + 3])


def test_a_tile_of_rows_fetches_the_next(ckgen, root):
    spec = root / "tests/kernels/forms.ck"
    assert "prefetch_next" in ckgen("explain", spec, "-k", "rows", "-t", "avx2", "--dump", "lower").stdout


@pytest.mark.parametrize("shape", [(9, 300), (1027, 257)])
def test_rows_with_and_without_fetching_ahead(run, shape):
    w, x = whole(*shape), whole(shape[1])
    same(run("rows", w=w, x=x), w @ x)
