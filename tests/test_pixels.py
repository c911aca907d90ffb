"""Small integers in 16-bit lanes, divisions by products, and short rows by shuffles."""

import numpy as np
import pytest
from conftest import ROOT
from runner import FORMS, GuardedRunner, same, whole

SPEC = ROOT / "tests/kernels/pixels.ck"
COUNTS = [0, 1, 17, 32, 63, 64, 65, 161, 2**16]


@pytest.fixture(params=FORMS)
def run(request, build, ckgen):
    return GuardedRunner(build, ckgen, SPEC.read_text(), request.param)


def every_short(count):
    return np.random.default_rng(0).permutation(2**16)[:count] - 2**15


@pytest.mark.parametrize(
    ("kernel", "present", "absent"),
    [
        ("blend", "shift_right", "[] = floor_divide"),
        ("signed", "i16[]", "gather"),
        ("divided", "shift_right", "[] = floor_divide"),
        ("gray", "reorder", "load_strided"),
        ("over_rgb", "shift_left", "store_strided"),
        ("rgb_edges", "i16[]", "load_strided"),
        ("cross", "reorder", "store_strided"),
        ("fives", "reorder", "store_strided"),
        ("reversed", "reorder", "gather"),
    ],
)
def test_the_instructions_are_chosen(ckgen, kernel, present, absent):
    lowered = ckgen("explain", SPEC, "-k", kernel, "-t", "avx2", "--dump", "lower").stdout
    assert present in lowered
    assert absent not in lowered


def test_every_pair_of_bytes(run):
    for count in COUNTS:
        a, b = np.divmod(every_short(count), 256)
        low, high, chosen = run("signed", a=a, b=b)
        same(low, np.clip((a * b >> 6) + abs(a), -128, 127))
        same(high, np.clip((b << 8) - np.maximum(a, -b), 0, 65535))
        same(chosen, np.where(a * 100 <= b * 70, a * 256, -b ^ a))
        a, alpha = a + 128, np.roll(b, 1)
        same(run("blend", a=a, b=b, alpha=alpha), (a * alpha + b * (255 - alpha)) // 255)
        same(run("gray", p=np.stack([a, b, alpha], 1)), (77 * a + 150 * b + 29 * alpha + 128) >> 8)


def test_every_short_by_constants(run):
    x = every_short(2**16)
    same(run("divided", x=x), [x // 7 + x * 1000 // 641, x % 10 + (x + 32768) % 255])


def test_odd_rows_and_reversals(run):
    for count in COUNTS:
        (a, b), x = whole(2, count, 3), np.random.default_rng(0).integers(-(2**31), 2**31, (count, 5))
        same(run("cross", a=a, b=b), np.cross(a, b))
        same(run("fives", x=x), x[:, ::-1] ^ x[:, :1])
        same(run("reversed", x=every_short(count)), every_short(count)[::-1])


def test_parts_of_rows(run):
    for count in COUNTS:
        over, under = np.split(np.random.default_rng(0).integers(0, 256, (count, 7)), [4], 1)
        alpha, p = over[:, 3:], whole(count, 4)
        same(run("over_rgb", over=over, under=under), (over[:, :3] * alpha + under * (255 - alpha)) >> 8)
        same(run("lengths", p=p), p[:, 0] ** 2 + p[:, 2] ** 2)


def test_pixels_at_the_ends_of_rows(run):
    for width in [0, 1, 2, 3, 4, 11, 43, 150]:
        p, x = np.random.default_rng(0).integers(0, 256, (3, width, 3)), np.arange(width)
        left, right = p[:, np.maximum(x - 2, 0)], p[:, np.minimum(x + 2, width - 1)]
        same(run("rgb_edges", p=p), (left + right + 2 * p[:, x - 1]) >> 2)


def test_remainders_that_are_mostly_inside(run):
    at = np.arange(200) % 50
    at[[3, 70, 199]] = -1, 50, 2**31 - 1
    for period in [0, 1, 50]:
        same(run("wrapped", at=at, g=np.zeros(period)), at % period if period else 0 * at)
