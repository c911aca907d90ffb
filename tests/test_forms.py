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
        ("resumed", "if T > 0 && T < "),
        ("resumed", "strategies for read, finish, y,"),
        ("spelt_out", "16 lanes x 4 registers"),
        ("flat", "for a_b_c <"),
        ("turned", "for p < 4: unrolled"),
        ("partly_flat", "for j_i < 25"),
        ("weight_gradient", "for t_block in the blocks of t: tasks"),
        ("weight_gradient", "if T >= 16"),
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


@pytest.mark.parametrize(
    ("kernel", "sign"),
    [
        ("pairs", "zip_low"),
        ("wide_pairs", "evens"),
        ("shifted", "source"),
        ("byte_pairs", "load_pair"),
        ("spelt_out", "ldexp_real"),
    ],
)
def test_the_instruction_is_chosen(ckgen, root, kernel, sign):
    spec = root / "tests/kernels/forms.ck"
    assert sign in ckgen("explain", spec, "-k", kernel, "-t", "avx2", "--dump", "lower").stdout


@pytest.mark.parametrize("steps", [0, 1, 2, 40])
def test_a_scan_whose_state_goes_from_an_input_to_an_output(run, steps):
    x, held = whole(2, steps, 37), whole(2, 37, 37)
    y, finish = run("resumed", x=x, start=held)
    for step in reversed(range(steps)):
        held = np.clip(held @ x[:, step, :, None] - held, -4, 4)
        same(y[:, step], held.sum(2))
    same(finish, held)


@pytest.mark.parametrize("count", [1, 8, 13])
@pytest.mark.full_ieee
def test_pairs_of_other_types(run, count):
    x, h = whole(count, 2), whole(count, 4)
    y, z = run("wide_pairs", x=x, h=h)
    same(y, x[:, ::-1] + np.arange(count)[:, None])
    same(z, h[:, ::-1] * x[:, :1])


def test_a_choice_between_two_rows(run):
    x, (first, other) = whole(3, 37), whole(2, 37)
    same(run("shifted", x=x, first=first, other=other), [np.vstack([first, x[:-1]]) + x, [first, other, first]])


@pytest.mark.full_ieee
def test_an_exponential_that_the_spec_spells_out(run):
    exponents = [0, 2.5, -2.5, 3.75, -100, 100, 100.5, -140.5, 300, -5e6, 5e6, -3e9, 3e9, np.inf, -np.inf, np.nan]
    x, e = (each.ravel().astype("f4") for each in np.meshgrid([0, 1.5, -3, 2.0**-140, np.inf], exponents))

    def scaled(value, exponent, less=0):
        return np.ldexp(value.astype("f8"), np.clip(np.nan_to_num(exponent), -400, 400).astype(int) - less).astype("f4")

    with np.errstate(all="ignore"):
        polynomial = ((((x * 0.5 + 1) * x + 2) * x + 3) * x + 4) * x + 5
        y = np.where(abs(e) > 100, np.where(e < 0, 0, np.inf), scaled(polynomial, e, 3))
        same(run("spelt_out", x=x, e=e), [y, scaled(x, np.rint(e)), scaled(x, np.floor(e))])


@pytest.mark.parametrize("shape", [(0, 3, 5), (1, 1, 1), (5, 7, 3)])
def test_rows_that_are_taken_as_one(run, shape):
    x, scale = whole(2, *shape)
    same(run("flat", x=x, scale=scale), x * scale)


def test_rows_that_only_some_stages_take_as_one(run):
    (u, w), d = whole(2, 3, 5, 5), whole(5, 5)
    same(run("partly_flat", u=u, d=d, w=w), np.where(abs(u @ d) > 9, 2 * w, w) + u @ d)


@pytest.mark.parametrize("shape", [(2, 0, 5), (1, 1, 1), (3, 17, 37), (2, 200, 70), (1, 1000, 19)])
def test_a_sum_over_blocks_of_rows(run, shape):
    g, x = whole(2, *shape)
    centred, total = run("weight_gradient", g=g, x=x)
    top = x.max(2, keepdims=True)
    same(centred, g - top)
    same(total, (g * (x - top)).sum((0, 1)))


def test_two_bytes_that_make_one_number(run):
    pairs, x = np.random.default_rng(0).integers(0, 256, (5, 3)), whole(5, 19)
    same(run("byte_pairs", bytes=pairs, x=x), x * (pairs @ [[0], [1], [256]]) + pairs @ [[1], [256], [0]])


@pytest.mark.parametrize("count", [3, 16, 43])
def test_rows_whose_elements_are_named_one_by_one(run, count):
    w, i, j, k = whole(count, 4).T
    same(run("turned", q=whole(count, 4)), np.stack([i * j, w - k, k, -w], 1))
