"""Where stores, ranges, calls and records meet their limits, against NumPy."""

import numpy as np
import pytest
from runner import Runner, same, whole


@pytest.fixture(params=["ref", "c", "jit-avx2", "cuda"])
def run(request, build, ckgen, root):
    return Runner(build, ckgen, (root / "tests/kernels/corners.ck").read_text(), request.param)


def test_a_constant_subscript_fills_a_dimension_of_one_and_has_a_gradient(run):
    x, seed = whole(19), whole(1, 19)
    same(run("one_row_backward", x=x, d_y=seed), 2 * x * seed[0])


def test_a_range_is_empty_however_far_its_end_is_before_its_start(run):
    low, high = [1, 2, 2**63 - 1, -1], [3, 1, 1 - 2**63, 1]
    same(run("between", x=[1, 2, 4], low=low, high=high), [6, 0, 0, 101])


def test_results_for_one_tensor_are_stored_in_order(run):
    x = whole(19)
    same(run("last_result", x=x), 10 * x)


def test_strided_records(run):
    x, y = np.zeros((2, 19), [("first", "<i2"), ("second", "<f4")])
    x["first"] = y["second"] = whole(19)
    x["second"] = y["first"] = 300 * np.arange(19)
    same(run("swap", x=x.view(np.uint8).reshape(19, 6)), y.view(np.uint8).reshape(19, 6))
