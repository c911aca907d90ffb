"""Affine scans with the lanes along the steps, and in blocks as tasks, give what the steps give one by one."""

import numpy as np
import pytest
from ckrt import DEVICES
from conftest import ROOT
from runner import EVERY_TARGET, FORMS, GuardedRunner, Runner, same, whole

SPEC = ROOT / "tests/kernels/scans.ck"
LONG = 20 * 4096 + 37
STEPS = [0, 1, 15, 16, 17, 200, 4096, 4097, LONG]


@pytest.fixture(params=FORMS)
def run(request, build, ckgen):
    return GuardedRunner(build, ckgen, SPEC.read_text(), request.param)


def signs(count):
    return np.where(whole(count + 1)[1:] < 0, -1, 1).astype("f4")


def states(start, factors, terms):
    """The start, and the state after each step."""
    found = [float(start)]
    for factor, term in zip(factors.tolist(), terms.tolist()):
        found.append(factor * found[-1] + term)
    return np.array(found)


@pytest.mark.parametrize("kernel", ["affine", "backward", "two_carries", "running"])
def test_the_forms_fit(ckgen, kernel):
    explain = ["explain", SPEC, "-k", kernel, "-t", "avx2"]
    assert f"for t < T: {4 if kernel == 'backward' else 8} lanes" in ckgen(*explain).stdout
    assert "for t_block in the blocks of t" in ckgen(*explain, "--strategy", "every-form").stdout


def test_costly_steps_are_shared_among_tasks(ckgen):
    spec = "kernel k[T](in x: f32[T], out y: f32[T]) { carry s = 0.0; scan t < T { s = s + x[t]; y[t] = sin(s) } }"
    assert "for t_block in the blocks of t: tasks" in ckgen("explain", ckgen.write("k.ck", spec), "-t", "avx2").stdout


def test_forward_and_backward(run):
    for steps in STEPS:
        a, x = signs(steps), whole(steps)
        a[5000:5001] = 0
        state, y = run("affine", a=a, x=x, state=3)
        same([3, *y], states(3, a, x))
        same(state, [3, *y][-1])
        y, last = run("backward", a=a, x=x, start=3)
        same([*y[::-1], last], states(3, a[::-1], -(a * x)[::-1]))


def test_two_carries_a_history_and_an_inout(run):
    for rows, steps in [(1, 0), (3, 1), (2, 200), (19, 70), (1, LONG), (2, 9000)]:
        a, x = (whole(steps) > 3).astype("f4"), whole(rows, steps)
        levels, totals = np.array([states(2, 1 - a, a * row) for row in x]), 1 + x.cumsum(1)
        changed, y = run("two_carries", a=a, x=x)
        same(changed, totals - levels[:, 1:])
        same(y, levels[:, :-1][:, ::-1] + totals[:, -1:])


@pytest.mark.parametrize("steps", [200, LONG])
def test_a_decay_is_accurate(run, steps):
    a, x = np.random.default_rng(0).uniform([[0.99], [0]], 1, (2, steps)).astype("f4")
    np.testing.assert_allclose(run("affine", a=a, x=x, state=1)[1], states(1, a, x)[1:], rtol=2e-5)


@pytest.mark.parametrize("steps", [200, LONG])
@pytest.mark.parametrize(
    ("start", "factor", "odd_factor", "odd_term"),
    [
        (0, 1e30, 1e30, 0),
        (0, -2, 0, 0),
        (1, 1, np.inf, 0),
        (0, 1, np.inf, 0),
        (1, 1, np.nan, 0),
        (1, 0, 0, np.nan),
        (1, -1, 1, np.inf),
        (np.inf, 1, 0, 0),
        (np.inf, 0.5, -0.5, 0),
        (0, 1e-30, 1, -np.inf),
    ],
)
def test_extreme_steps(run, steps, start, factor, odd_factor, odd_term):
    a, x = np.full(steps, factor, "f4"), np.zeros(steps, "f4")
    a[steps // 3], x[steps // 3] = odd_factor, odd_term
    state, y = run("affine", a=a, x=x, state=start)
    got, wanted = np.append(y, state), states(start, a, x)[[*range(1, steps + 1), steps]]
    # What a block does to the state is one factor and one term, and these may make NaN of an infinity.
    same(got, np.where(np.isinf(wanted) & np.isnan(got) & (run.strategy == "every-form"), np.nan, wanted))


def test_a_step_that_rounds_its_state_still_does(run):
    for steps in (200, LONG):
        same(run("rounded", x=np.full(steps, 2.0**-30) + (np.arange(steps) == 0)), np.ones(steps))


def test_steps_that_are_all_constants(run):
    for steps, count in [(0, 5), (300, 37), (9000, 5)]:
        same(run("constant_steps", x=whole(count), T=steps), np.ones(count) if steps else whole(count))


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_a_running_sum_does_not_drift(build, ckgen, target):
    steps = 10**5 if target in DEVICES else 10**6  # An emulator takes seconds for the latter.
    spec = "kernel total[T](in x: f32, out y: f32) { carry s = 0.0; scan t < T { s = s + x }; y = s }"
    np.testing.assert_allclose(Runner(build, ckgen, spec, target)("total", x=0.1, T=steps), steps / 10, rtol=2**-23)


def test_each_step_of_a_running_sum_is_accurate(run):
    x = np.full(10**6, 0.1, "f4")
    np.testing.assert_allclose(run("running", x=x), x.cumsum(dtype="f8"), rtol=2**-21)
