"""Generated code stays inside its tensors, and its bits do not depend on how it is called."""

import ctypes
import mmap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from generated import TARGETS, from_bf16, isolated, to_bf16
from workloads import WORKLOADS, library_of, prepare

pytestmark = pytest.mark.parametrize("target", TARGETS)
every_workload = pytest.mark.parametrize("workload", WORKLOADS)
MAP_NORESERVE = 0x4000
LIBC = ctypes.CDLL(None)


def fenced(array, at_end):
    """A copy whose first or last byte touches a page that can be neither read nor written."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page, flags=mmap.MAP_PRIVATE), np.uint8)
    for start in (0, page + room):
        assert LIBC.mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(page), 0) == 0
    return placed(array, memory, page + (room - array.nbytes if at_end else 0))


def placed(array, memory, offset):
    copy = np.ndarray(array.shape, array.dtype, memory, offset)
    copy[...] = array
    return copy


def sparse(count, dtype):
    """Zeros that take memory only where they are touched."""
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | MAP_NORESERVE), dtype)


def backward(function, shares):
    return map(function, reversed(shares))


@every_workload
def test_results_are_the_interpreters(build, ckgen, workload, target):
    """The other tests compare calls with each other, which would not show that all are wrong."""
    library, name, sizes = prepare(build, workload, target)
    call = library.call(name, sizes)
    types = {parameter.name: parameter.type for parameter in call.kernel.parameters}

    def numbers(key):
        return from_bf16(call.values[key]) if types[key] == "bf16" else call.values[key]

    inputs = {each.name: numbers(each.name) for each in call.kernel.parameters if each.direction != "out"}
    expected = ckgen.run(library.spec, inputs | sizes, "-k", name, "-t", "ref")
    assert call.plain() == 0
    for key in call.kernel.outputs:
        tolerance = {"f16": 2**-10, "bf16": 2**-7, "f32": 1e-5, "f64": 1e-13}.get(types[key], 0)
        np.testing.assert_allclose(numbers(key), expected[key], 0, tolerance * float(np.abs(expected[key]).max()))


@every_workload
def test_no_access_passes_either_end_at_any_tail_length(build, workload, target):
    library, name, usual = prepare(build, workload, target)
    # 65 passes four registers of 16 lanes; the data of these two grow as a power of the size.
    lengths = range(1, 19) if name == "opgrad" or workload == "wkv7 tuned" else [*range(1, 66), 127, 129]

    def sweep():
        for sizes in (usual | {size: length} for size in WORKLOADS[workload][1].split() for length in lengths):
            values = library.kernels[name].sample(sizes)
            expected = library.bits(name, sizes, {key: value.copy() for key, value in values.items()})
            for at_end in (False, True):
                call = library.call(name, sizes, {key: fenced(value, at_end) for key, value in values.items()})
                call.in_shares(2, fenced(np.full(call.workspace(2), 0xFF, np.uint8), at_end))
                assert call.bits() == expected, sizes

    isolated(sweep)


@every_workload
def test_every_count_and_order_of_shares_gives_the_same_bits(build, workload, target):
    library, name, sizes = prepare(build, workload, target)
    values, expected = library.kernels[name].sample(sizes), library.bits(name, sizes)

    def sweep():
        with ThreadPoolExecutor(4) as pool:
            for shares in range(1, 66):
                for order in [map, backward] + [pool.map] * (shares in (2, 3, 8, 65)):
                    call = library.call(name, sizes, {key: value.copy() for key, value in values.items()})
                    size = call.workspace(shares)
                    memory = np.full(size + 200, 0xFF, np.uint8)  # As a real this is NaN, which spreads if it is read.
                    call.in_shares(shares, memory[shares : shares + size], order)
                    assert call.bits() == expected, (shares, order)
                    assert (memory[:shares] == 0xFF).all() and (memory[shares + size :] == 0xFF).all()

    isolated(sweep)


@every_workload
def test_alignment_changes_no_bit_and_inputs_are_kept(build, workload, target):
    library, name, sizes = prepare(build, workload, target)
    values, expected = library.kernels[name].sample(sizes), library.bits(name, sizes)

    def sweep():
        for offset in (1, 2, 3, 4, 8, 20, 32):
            moved = {key: placed(value, np.empty(value.nbytes + 32, np.uint8), offset) for key, value in values.items()}
            assert library.bits(name, sizes, moved) == expected, offset
            assert all(moved[key].tobytes() == values[key].tobytes() for key in values.keys() - expected.keys())

    isolated(sweep)


@every_workload
def test_each_listed_pair_works_in_place(build, workload, target):
    library, name, usual = prepare(build, workload, target)
    kernel = library.kernels[name]
    for sizes in [usual, *(usual | {size: length} for size in WORKLOADS[workload][1].split() for length in (1, 17))]:
        expected = library.bits(name, sizes)
        for output, source in kernel.in_place:
            for shares in (None, 1, 3, 65):
                values = kernel.sample(sizes)
                call = library.call(name, sizes, values | {output: values[source]})
                if shares:
                    call.in_shares(shares, np.full(call.workspace(shares), 0xFF, np.uint8), backward)
                else:
                    assert call.plain() == 0
                assert call.bits() == expected, (sizes, output, source, shares)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("silu", {"N": 600, "D": 4099}), ("rmsnorm", {"N": 600, "D": 4099}), ("opgrad", {"E": 2100, "LX": 8})],
)
def test_large_outputs_have_the_bits_of_small_ones(build, target, name, sizes):
    """Past 8 MiB an output may be stored around the caches, by instructions that need alignment."""
    library, rows = library_of(build, name, target), next(iter(sizes))
    kernel = library.kernels[name]
    small = kernel.sample(sizes | {rows: 12})
    repeats = sizes[rows] // 12
    expected = {key: bits * repeats for key, bits in library.bits(name, sizes | {rows: 12}, small).items()}
    by_rows = [each.name for each in kernel.parameters if each.dimensions[:1] == [rows]]
    values = small | {key: np.concatenate([small[key]] * repeats) for key in by_rows}

    def compare():
        with ThreadPoolExecutor(3) as pool:
            for offset in (0, 8, 33):
                for key in kernel.outputs:
                    values[key] = np.ndarray(values[key].shape, values[key].dtype, sparse(2**24, np.uint8), offset)
                call = library.call(name, sizes, values)
                call.in_shares(3, np.zeros(call.workspace(3), np.uint8), pool.map)
                assert call.bits() == expected, offset

    isolated(compare)


def test_the_promised_pairs_are_listed_and_unsafe_ones_are_not(build, target):
    def pairs(name):
        return library_of(build, name, target).kernels[name].in_place

    assert all(("y", "x") in pairs(name) for name in ("silu", "rmsnorm", "softmax"))
    assert {("y", "gate"), ("y", "up")} <= set(pairs("swiglu"))
    assert ("state_out", "state_in") in pairs("wkv7")
    assert pairs("matmul") == pairs("transpose") == []


def test_the_plain_call_is_reentrant(build, target):
    library, name, sizes = prepare(build, "wkv7 long", target)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: library.bits(name, sizes), range(16)))
    assert results == [library.bits(name, sizes)] * 16


def test_some_workload_has_several_phases(build, target):
    library, name, sizes = prepare(build, "centre", target)
    assert library.call(name, sizes).phases() > 1


@pytest.mark.parametrize("stride", [2**30 + 1, 2**31 + 3])
def test_strides_reach_past_two_to_the_31(build, target, stride):
    library, sizes = library_of(build, "rows", target), {"N": 9, "D": 37}
    values = library.kernels["rows"].sample(sizes)

    def spread(array):
        view = np.ndarray(array.shape, array.dtype, sparse(9 * stride, array.dtype), 0, (4 * stride, 4))
        view[...] = array
        return view

    def compare():
        far = values | {"x": spread(values["x"]), "y": spread(values["y"])}
        assert library.bits("rows", sizes, far) == library.bits("rows", sizes)

    isolated(compare)


def test_contiguous_tensors_reach_past_two_to_the_31(build, target):
    bytewise, embedding = library_of(build, "last_bytes", target), library_of(build, "embed", target)

    def compare():
        x, y = sparse(5 * (2**30 + 7), np.uint8).reshape(5, -1), np.zeros((5, 40), np.int32)
        x[:, -40:] = np.arange(200).reshape(5, 40)
        bytewise.bits("last_bytes", {"N": 5, "D": x.shape[1]}, {"x": x, "y": y})
        assert y.ravel().tolist() == list(range(200))

        table, y = sparse(2**27 * 37, np.uint16).reshape(-1, 37), np.zeros((3, 37), np.float32)
        token = np.array([2**27 - 1, 2**26, 1], np.int32)
        table[token] = to_bf16(np.arange(111)).reshape(3, 37)
        embedding.bits("embed", {"N": 3, "V": 2**27, "D": 37}, {"table": table, "token": token, "y": y})
        assert y.ravel().tolist() == list(range(111))

    isolated(compare)
