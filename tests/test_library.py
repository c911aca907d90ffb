"""The shipped specs as a library: ggml's formats, Philox, the trainable recurrences and the cookbook's examples."""

import re

import numpy as np
import pytest
from conftest import ROOT
from generated import SHIPPED, TARGETS, command
from runner import same
from workloads import spec_of

FASTEST = f"jit-{TARGETS[-1]}"


@pytest.fixture(params=["ref", FASTEST])
def run(request, ckgen):
    """run(TEXT, NAME=VALUE, ...) gives the outputs of a spec's only kernel, by name."""
    if request.param != "ref":
        request.getfixturevalue("jit")
    return lambda text, **values: ckgen.run(ckgen.write("user.ck", text), values, "-t", request.param)


def test_the_whole_library_can_be_imported_at_once_and_is_documented():
    """A name that two files declare could not be used by a spec that imports both."""
    page, declared = (ROOT / "docs/library.md").read_text(), []
    for spec in SHIPPED:
        assert f"../specs/{spec.name}" in page
        declared += re.findall(r"^(kernel|fn|const|record) (\w+)", spec.read_text(), re.MULTILINE)
    assert len(declared) == len(set(declared))


# ggml -----------------------------------------------------------------------------------------------------------------

# name: (a block's bytes, its elements, and what ggml 0.12 gives for three elements of test_known_blocks' block)
FORMATS = {
    "q1_0": (18, 128, [-0.0031528473, -0.0031528473, -0.0031528473]),
    "q4_0": (18, 32, [0.012611389, 0.015764236, -0.022069931]),
    "q4_1": (20, 32, [-1215.0094, -1215.0221, -1215.0126]),
    "q5_0": (22, 32, [-0.040987015, -0.037834167, 0.025222778]),
    "q5_1": (24, 32, [-1215.0725, -1215.0536, -1215.041]),
    "q8_0": (34, 32, [0.088279724, 0.36257744, -0.26168633]),
    "iq4_nl": (18, 32, [0.15448952, 0.20493507, -0.35627174]),
    "mxfp4": (17, 32, [-0.005859375, 0.0, -0.001953125]),
    "nvfp4": (36, 64, [312.0, 11.25, -24.0]),
    "q2_K": (84, 256, [0.9937744, 9607.42, 1.4196777]),
    "q3_K": (110, 256, [-0.002044022, -0.0044773817, -0.0064240694]),
    "q4_K": (144, 256, [41309.824, 42525.0, 12149.344]),
    "q5_K": (176, 256, [41309.426, 42524.688, 12149.672]),
    "q6_K": (210, 256, [1937.25, 2398.5, -102.5]),
    "q8_K": (292, 256, [-1.4420588e24, -2.601361e24, 2.6579124e24]),
    "iq4_xs": (136, 256, [0.9458542, -4.918442, 2.538042]),
    "tq1_0": (54, 256, [0.0, -6.1289062, -6.1289062]),
    "tq2_0": (66, 256, [0.00029802322, 0.0, 0.00029802322]),
}
DECODER = """import "ggml.ck"
kernel decode[N]({}) {{ {} }}""".format(
    ", ".join(f"in {name}_in: {name}[N], out {name}_out: f32[N, {each[1]}]" for name, each in FORMATS.items()),
    "\n".join(f"{name}_out[n, i] = {name}_value({name}_in[n], i)" for name in FORMATS),
)
# Fills arrays by ggml's own functions, in a process apart, as the library needs its own C++ runtime.
GGML = """import ctypes, sys, numpy as np
library = ctypes.CDLL(sys.argv[1])
for function in sys.argv[2:]:
    source, result = np.load(f"{function}.in.npy"), np.load(f"{function}.npy")
    count = (source if source.dtype == np.float32 else result).size
    library[function](*(ctypes.c_void_p(each.ctypes.data) for each in (source, result)), ctypes.c_int64(count))
    np.save(f"{function}.npy", result)"""


@pytest.fixture
def ggml(hosts, tmp_path):
    """ggml({function: (source, an array like the result)}) gives the results in order."""

    def call(calls):
        for function, (source, result) in calls.items():
            np.save(tmp_path / f"{function}.in.npy", source)
            np.save(tmp_path / f"{function}.npy", result)
        command(hosts[0] / "bin/python", "-c", GGML, hosts[0] / "lib/libggml-base.so", *calls, cwd=tmp_path)
        return [np.load(tmp_path / f"{function}.npy") for function in calls]

    return call


def decode(run, blocks):
    values = run(DECODER, **{f"{name}_in": each for name, each in blocks.items()})
    return {name: values[f"{name}_out"] for name in blocks}


def test_every_format_is_tested():
    assert set(re.findall(r"^record (\w+)", (ROOT / "specs/ggml.ck").read_text(), re.MULTILINE)) == set(FORMATS)


def test_known_blocks(run):
    blocks = {name: np.uint8([(37 * np.arange(each[0]) + 117) % 251]) for name, each in FORMATS.items()}
    for name, values in decode(run, blocks).items():
        _, length, known = FORMATS[name]
        np.testing.assert_array_equal(values[0, [1, length // 2 + 3, -1]], np.float32(known), name)


def test_random_blocks_decode_to_ggmls_values_exactly(run, ggml):
    random = np.random.default_rng(0)
    blocks = {name: random.integers(0, 256, (256, each[0]), np.uint8) for name, each in FORMATS.items()}
    for each in blocks.values():
        each[:, 0] = np.arange(256)  # Every code of a scale that is one byte.
    got = decode(run, blocks)
    wanted = ggml({f"dequantize_row_{name}": (blocks[name], np.zeros_like(got[name])) for name in FORMATS})
    for name, values in zip(FORMATS, wanted):
        np.testing.assert_array_equal(got[name], values, name)


def test_quantising_gives_ggmls_bytes(run, ggml):
    x = np.random.default_rng(0).normal(size=(20, 32)).astype("f4")
    x[3] = 0
    (wanted,) = ggml({"quantize_row_q8_0_ref": (x, np.zeros((20, 34), np.uint8))})
    same(run((ROOT / "specs/ggml.ck").read_text(), x=x)["blocks"], wanted)


# Philox ---------------------------------------------------------------------------------------------------------------

# Random123's tests/kat_vectors: four words of the counter, two of the key and four of the result.
KNOWN_ANSWERS = """
00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8
ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd
243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1
"""


def philox(seed, stream, counters):
    """The four words of each counter, by the rounds as their authors give them."""
    words = [counters % 2**32, counters // 2**32, stream % 2**32, stream // 2**32 % 2**32]
    words = [np.broadcast_to(word, counters.shape).astype(object) for word in words]
    for at in range(10):
        keys = (seed + at * 0x9E3779B9) % 2**32, (seed // 2**32 + at * 0xBB67AE85) % 2**32
        first, second = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        words = [(second >> 32) ^ words[1] ^ keys[0], second % 2**32, (first >> 32) ^ words[3] ^ keys[1], first % 2**32]
    return np.stack(words, -1).astype(np.uint32)


def test_philox_gives_the_published_answers(run):
    words = np.uint32([int(word, 16) for word in KNOWN_ANSWERS.split()]).reshape(3, 10)
    text = """import "random.ck"
    kernel f[N](in given: i64[N, 3], out y: u32[N, 4]) { y[n, w] = philox(given[n, 2], given[n, 1], given[n, 0], w) }"""
    same(run(text, given=words[:, :6].copy().view("<i8"))["y"], words[:, 6:])


@pytest.mark.parametrize(("seed", "stream", "first"), [(1, 0, 0), (-0x123456789ABCDEF, 2**40 + 5, 2**35 - 200)])
def test_draws_follow_the_model(run, seed, stream, first):
    text = """import "random.ck"
    kernel f[N](in seed, stream, first: i64, out bits: u32[2 * N], out even: f32[2 * N], out bell: f32[N]) {
      bits[i] = random_bits(seed, stream, first + i)
      even[i] = uniform(seed, stream, first + i)
      bell[i] = normal(seed, stream, first // 2 + i)
    }"""
    got = run(text, seed=seed, stream=stream, first=first, N=2000)
    bits = philox(seed, stream, first // 4 + np.arange(1000)).ravel()
    even = (bits >> 8) / 2**24
    same(got["bits"], bits)
    same(got["even"], even)
    bell = np.sqrt(-2 * np.log1p(-even[::2])) * np.cos(2 * np.pi * even[1::2])
    np.testing.assert_allclose(got["bell"], bell, atol=3e-6)


@pytest.mark.parametrize("p", [0, 0.75, 1])
def test_dropout_and_its_gradient_share_a_mask(run, p):
    x, given = np.arange(1, 101, dtype="f4"), {"p": p, "seed": 7, "stream": 3}
    is_kept = philox(7, 3, np.arange(25)).ravel() / 2**32 >= p
    wanted = np.divide(x, 1 - p, out=np.zeros_like(x), where=is_kept)
    same(run((ROOT / "specs/random.ck").read_text(), x=x, **given)["y"], wanted)
    same(run('import "random.ck" kernel g = grad(dropout, x)', x=-x, d_y=x, **given)["d_x"], wanted)


# Recurrences ----------------------------------------------------------------------------------------------------------

# name: the dimensions of each input, with B = 2, T = 5, H = 3, P or C = 6 and S = 4
RECURRENCES = {
    "selective_scan": {"x": "256", "dt": "256", "a": "64", "b": "254", "c": "254", "state_in": "264"},
    "mamba2_scan": {"x": "2536", "dt": "253", "a": "3", "skip": "3", "b": "254", "c": "254", "state_in": "2364"},
    "gated_delta_rule": {"q": "2534", "k": "2534", "v": "2534", "gate": "253", "beta": "253", "state_in": "2344"},
    "wkv6": {"r": "2534", "w": "2534", "k": "2534", "v": "2534", "u": "34", "state_in": "2344"},
}


@pytest.mark.parametrize("name", RECURRENCES)
def test_a_trainable_recurrence_is_the_one_that_updates_in_place(ckgen, name):
    random = np.random.default_rng(0)
    given = {each: random.normal(size=[*map(int, shape)]).astype("f4") for each, shape in RECURRENCES[name].items()}
    got = ckgen.run(ROOT / "specs/recurrences.ck", given, "-k", f"{name}_forward", "-t", "ref")
    given["state"] = given.pop("state_in")
    wanted = ckgen.run(spec_of(name), given, "-k", name, "-t", "ref")
    same(got["y"], wanted["y"])
    same(got["state_out"], wanted["state"])


@pytest.mark.usefixtures("jit")
@pytest.mark.parametrize("name", RECURRENCES)
def test_a_trainable_recurrence_has_a_gradient_for_every_input(ckgen, name):
    text = f'import "recurrences.ck" kernel g = grad({name}_forward, {", ".join(RECURRENCES[name])})'
    sizes = {"selective_scan": ["C=6"], "mamba2_scan": ["H=3", "P=6"]}.get(name, ["H=3"])
    said = ckgen("check", ckgen.write("g.ck", text), "B=2", "T=5", "S=4", *sizes, "-t", FASTEST).stdout
    assert re.findall(r"differences +d_(\w+) .* ok", said) == list(RECURRENCES[name])


# The cookbook ---------------------------------------------------------------------------------------------------------

EXAMPLES = re.findall(r"```ck\n(.*?)```", (ROOT / "docs/cookbook.md").read_text(), re.DOTALL)


@pytest.mark.usefixtures("jit")
@pytest.mark.parametrize("text", EXAMPLES, ids=lambda text: re.search(r"kernel (\w+)", text)[1])
def test_an_example_passes_check(ckgen, text):
    assert " ok\n" in ckgen("check", ckgen.write("example.ck", text), "-t", FASTEST).stdout


FIELD, TOKENS = np.float32([1, 2, 4, 8]), np.float32([[1], [2], [4], [8]])
FIRST, ZEROS = np.int32([0, 0, 2, 2]), np.zeros((4, 1), "f4")
# kernel: (its inputs, what the page's words promise)
PROMISES = {
    "neighbours": ({"u": FIELD}, {"y": [[2, 5, 10, 4], [3, 5, 10, 12], [10, 5, 10, 5], [4, 5, 10, 8]]}),
    "relax": ({"u": FIELD}, {"v": [1, 2.5, 5, 8]}),
    "window_max": ({"u": FIELD, "radius": 1}, {"y": [2, 4, 8, 8]}),
    "complex_matvec": ({"a": np.float32([[[1, 2]]]), "x": np.float32([[3, 4]])}, {"y": [[-5, 10]]}),
    "group_mean": ({"x": TOKENS, "group": np.int32([2, -1, 0, 2]), "G": 3}, {"mean": [[4], [0], [4.5]]}),
    "sequence_sum": ({"x": TOKENS, "start": np.int32([0, 3, 3, 4])}, {"y": [[7], [0], [8]]}),
    "packed_attention": ({"q": ZEROS, "k": ZEROS, "v": TOKENS, "first": FIRST}, {"y": [[1], [1.5], [4], [6]]}),
    "packed_recurrence": ({"x": TOKENS, "decay": ZEROS + 1, "first": FIRST}, {"y": [[1], [3], [4], [12]]}),
    "sparse_matvec": (
        {"row_start": np.int32([1, 2, 5]), "column": np.int32([4, 1, 0, 2]), "value": FIELD, "x": FIELD},
        {"y": [8, 18]},
    ),
}


@pytest.mark.parametrize("name", PROMISES)
def test_an_example_does_what_the_page_says(ckgen, name):
    given, wanted = PROMISES[name]
    spec = ckgen.write("example.ck", next(text for text in EXAMPLES if f"kernel {name}[" in text))
    got = ckgen.run(spec, given, "-k", name, "-t", "ref")
    assert {output: got[output].tolist() for output in wanted} == wanted
