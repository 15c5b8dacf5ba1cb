"""What may come in as an array, and what goes out."""

import numpy as np
import pytest
from support import LAYOUTS, executors, function_of, run, same, sample

import opdef
import topi


def every_stage(x):
    return (
        x + x[::-1],
        opdef.cumsum(x, 0),
        opdef.cumsum(x),
        opdef.sum(x, 1),
        opdef.nonzero(x),
        opdef.argsort(x),
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_results_and_is_not_written(quick_target, layout):
    fn = opdef.jit(every_stage)
    for shape in [(5, 37), (1, 1), (0, 3), (3, 1)]:
        x = sample(shape, "int64")
        given = LAYOUTS[layout](x)
        expected = x + x[::-1], x.cumsum(0), x.cumsum(), x.sum(1), np.argwhere(x)
        same(run(fn, given), (*expected, np.argsort(x, kind="stable")))
        assert (given == x).all()


def test_strides_of_zero_of_overlap_and_of_part_of_an_element(target):
    records = np.zeros((4, 3), [("tag", "u1"), ("value", "f4")])
    records["value"] = sample((4, 3), "float32")
    row = sample(9, "float32")
    windows = np.lib.stride_tricks.sliding_window_view(row, 3)
    for x in (np.broadcast_to(row, (4, 9)), windows, records["value"]):
        same(run(opdef.cumsum, x, 0), x.cumsum(0))


def test_one_call_site_follows_changes_of_dtype_shape_and_strides(quick_target):
    x = abs(sample((4, 4), "int32"))
    for given in (x, x.T, x.view("uint32"), x[:2], x[::2], x.astype(">i4"), x[0], x):
        same(run(opdef.cumsum, given, axis=0), given.cumsum(0, given.dtype.name))


def test_any_nonzero_byte_is_true(target):
    x = np.array([0, 2, 1, 255] * 20, "uint8")
    same(run(opdef.cumsum, x.view(bool)), np.cumsum(x != 0))


def test_a_memory_map_serves_as_input_and_as_out(tmp_path):
    x = sample((3, 50), "float32")
    np.save(tmp_path / "x.npy", x)
    out = np.lib.format.open_memmap(tmp_path / "y.npy", "w+", "float32", x.shape)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert opdef.cumsum(mapped, 1, out=out) is out and type(opdef.abs(mapped)) is np.ndarray
    out.flush()
    same(np.load(tmp_path / "y.npy"), x.cumsum(1))


@pytest.mark.parametrize("data", [[1, 2], ((1.5, 2), (3, 4)), range(4), [], 3, True, np.int8(3)])
def test_lists_and_scalars(quick_target, data):
    expected = np.cumsum(data)
    same(run(opdef.cumsum, data), expected.astype("int8") if type(data) is np.int8 else expected)


def test_a_module_takes_lists_and_numbers_in_its_declared_dtypes(quick_target):
    for module in executors(function_of(opdef.add, np.ones(2, "int8"), np.float16(1))):
        same(module([1, 2], 0.5), np.array([1.5, 2.5], "float16"))
        with pytest.raises(OverflowError, match="x0: a value does not fit int8"):
            module([1, 128], 0.5)
        with pytest.raises(opdef.ArgumentError, match="x0: expected int8, got float64"):
            module([1, 2.5], 0.5)


class Producer:
    """Offers DLPack and nothing else. Device type 1 is the host, and 2 is CUDA."""

    def __init__(self, array, device_type):
        self.array, self.device_type = array, device_type

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device_type, 0


def test_anything_with_dlpack():
    x = sample((4, 6), "int16")[::-1, ::2]
    same(opdef.cumsum(Producer(x, 1), 1), x.cumsum(1, "int16"))


def test_an_array_on_the_wrong_device_is_never_copied():
    with pytest.raises(opdef.ArgumentError, match="cumsum: data: expected an array in host memory"):
        opdef.cumsum(Producer(np.ones(3), 2), target="llvm")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones(2, "S1"), "expected one of the dtypes .*, got .S1"),
        (np.array([1, None]), "expected one of the dtypes .*, got object"),
        (np.zeros(2, "datetime64[s]"), "expected one of the dtypes .*, got datetime64"),
        (np.ma.masked_equal([1, 2], 1), "expected a plain array, got a masked one"),
        ([[1, 2], [3]], "expected a rectangular array of numbers, got a list"),
        ("12", "expected one of the dtypes .* from a str"),
        ({1, 2}, "expected one of the dtypes .* from a set"),
    ],
)
def test_other_data_is_refused(data, message):
    with pytest.raises(opdef.ArgumentError, match=f"cumsum: data: {message}"):
        opdef.cumsum(data)
    with pytest.raises(opdef.ArgumentError, match=f"const: {message}"):
        opdef.const(data)
    with pytest.raises(opdef.OpdefError, match="expected"):
        opdef.jit(lambda x: topi.add(x, data))(np.ones(2))


def test_torch_tensors_give_torch_tensors():
    torch = pytest.importorskip("torch")
    x = torch.arange(12.0).reshape(3, 4).T
    for given in (x, x.bfloat16(), x > 3):
        torch.testing.assert_close(opdef.cumsum(given, 1), given.cumsum(1))
    for module in executors(function_of(lambda x: (opdef.nonzero(x), -x), x.numpy())):
        torch.testing.assert_close(module(x), (x.nonzero(), -x))
    out = torch.empty(4, 3)
    assert opdef.cumsum(x, 0, out=out) is out and torch.equal(out, x.cumsum(0))


def test_a_tensor_that_needs_a_gradient_is_never_silently_detached():
    torch = pytest.importorskip("torch")
    x = torch.ones(3, requires_grad=True)
    try:
        assert opdef.cumsum(x).requires_grad
    except opdef.OpdefError as error:
        assert "gradient" in str(error)
    with torch.no_grad():
        assert opdef.cumsum(x).tolist() == [1, 2, 3]
