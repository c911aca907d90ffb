"""The shipped specs on large, masked and padded inputs, against their formulas in f64."""

import numpy as np
import pytest
from conftest import ROOT
from generated import TARGETS
from runner import Runner, same

NAN, INF = np.nan, np.inf
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=["ref", f"jit-{TARGETS[-1]}"])
def shipped(request, build, ckgen):
    return lambda stem: Runner(build, ckgen, (ROOT / f"specs/{stem}.ck").read_text(), request.param)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@pytest.mark.parametrize("offset", [0, 1e4, -1e7])
def test_cross_entropy(shipped, offset):
    logits, target = (normal(6, 40) + offset).astype("f4"), np.array([3, 39, -100, 0, 40, -100])
    logits[:, 20:30], logits[2], logits[5] = -INF, -INF, NAN
    run, counts = shipped("training"), (target >= 0) & (target < 40)
    shares, hot = softmax(logits.astype("f8")), np.arange(40) == target[:, None]
    wanted = np.where(counts, -np.log((shares * hot).sum(1)), 0)
    np.testing.assert_allclose(run("cross_entropy", logits=logits, target=target), wanted, rtol=1e-6)
    slopes = run("cross_entropy_backward", logits=logits, target=target, d_loss=np.ones(6))
    np.testing.assert_allclose(slopes, np.where(counts[:, None], shares - hot, 0), atol=1e-6)


def test_softmax_of_masked_rows(shipped):
    x = (normal(4, 37) + [[0], [1e6], [0], [0]]).astype("f4")
    x[0, 1:], x[2], x[3] = -INF, -INF, np.finfo("f4").min
    wanted = np.nan_to_num(softmax(x.astype("f8")))
    np.testing.assert_allclose(shipped("transformer")("softmax", x=x), wanted, rtol=2e-6)


def test_layernorm_far_from_zero(shipped):
    x = (normal(4, 100) * [[1], [1], [0], [0]] + [[1e4], [-1e6], [0], [12345.678]]).astype("f4")
    centred = x - x.mean(1, "f8", keepdims=True)
    got = shipped("transformer")("layernorm", x=x, w=np.ones(100), b=np.zeros(100), eps=1e-5)
    np.testing.assert_allclose(got, centred / np.sqrt((centred**2).mean(1, keepdims=True) + 1e-5), atol=1e-5)


def test_decoding_a_padded_slot_and_a_cache_with_rubbish_past_its_end(shipped):
    cache, new = np.full((2, 1, 9, 8), NAN), np.ones((2, 1, 8))
    given = {"q": 1e4 * normal(2, 2, 8), "k": new, "v": 3 * new, "pos": [0, -1], "keys": cache, "values": cache}
    same(shipped("transformer")("decode_attention", **given)[-1], np.array([3, 0])[:, None, None] * np.ones((2, 2, 8)))


@pytest.mark.parametrize("name", ["silu_backward", "silu_grad"])
def test_the_slope_of_silu_far_out(shipped, name):
    same(shipped("gates")(name, x=[[-INF, -3e38, 200, 3e38, INF]], d_y=np.ones((1, 5))), [[0, 0, 1, 1, 1]])
