"""What a call on the CUDA target takes, returns and refuses."""

import pickle
import sys
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec.cli.main import main
from support.devices import DeviceTrial, downloaded, torch_on_emulated_gpu, uploaded
from support.seeds import for_seeds, reporting

SPMV = "y[i] = A[i,j] * x[j]"
DENSE = np.array([[1.0, 0, 2], [0, 0, 3], [4, 5, 0]])
A, x = sp.csr_array(DENSE), np.array([1.0, 10, 100])


def spmv(**options):
    return sparsec.compile(SPMV, formats={"A": "csr"}, target="cuda", **options)


@pytest.mark.slow
def test_generated_programs_and_schedules(cupy, long):
    def check(seed):
        trial = DeviceTrial(seed)
        with reporting("cuda", seed, trial):
            trial.check()
            trial.check_replay()

    for_seeds(check, 500 if long else 4)


def test_operands_and_out_are_passed_without_copies(emulated):
    matrix, vector, out = uploaded(A), uploaded(x), emulated.zeros(3, "float64")
    assert spmv()(A=matrix, x=vector, out=out) is out
    passed = [array for array in emulated.launches[-1][1] if isinstance(array, emulated.ndarray)]
    for array in (matrix.indptr, matrix.indices, matrix.data, vector, out):
        assert array.data.ptr in [other.data.ptr for other in passed]
    np.testing.assert_array_equal(out.get(), DENSE @ x)


def test_out_may_be_an_operand_or_strided(cupy):
    vector, wide = uploaded(x), cupy.zeros((3, 2), "float64")
    spmv()(A=uploaded(A), x=vector, out=vector)
    spmv()(A=uploaded(A), x=uploaded(x), out=wide[:, 1])
    np.testing.assert_array_equal([vector.get(), wide.get()[:, 1]], [DENSE @ x] * 2)


def test_out_may_be_an_operand_through_dlpack(cupy):
    # Row 0 reads what the last row writes, and the other way round. Far more rows than run at once.
    n = 96 if hasattr(cupy, "launches") else 2**21
    reversal = sp.csr_array((np.ones(n), np.arange(n, dtype="i")[::-1].copy(), np.arange(n + 1, dtype="i")))
    whole = uploaded(np.arange(n + 1.0))
    spmv()(A=uploaded(reversal), x=whole[:-1], out=cupy.from_dlpack(whole[1:]))
    np.testing.assert_array_equal(whole.get()[1:], np.arange(n)[::-1])


def test_two_outs_may_interleave_but_not_overlap(cupy):
    kernel = sparsec.compile("a[i] = x[i]; b[i] = -x[i]", outputs=["a", "b"], target="cuda")
    both = cupy.zeros(6, "float64")
    with pytest.raises(sparsec.OperandError, match="share memory"):
        kernel(x=x, out=(both[:3], cupy.from_dlpack(both[2:5])))
    kernel(x=x, out=(both[::2], both[1::2]))
    assert both.get().tolist() == [1, -1, 10, -10, 100, -100]


@pytest.mark.parametrize("name", ["x", "out", "A"])
def test_an_array_on_another_device_is_refused(name, emulated):
    given = {"A": uploaded(A), "x": uploaded(x), "out": uploaded(x)}
    spmv()(**given)
    (given["A"].indices if name == "A" else given[name]).device = SimpleNamespace(id=1)
    with pytest.raises(sparsec.OperandError, match=f"{name}=? is on GPU 1, but .* GPU 0"):
        spmv()(**given)


@pytest.mark.parametrize(("shape", "dtype"), [(4, "float64"), (3, "float32"), ((3, 1), "float64")])
def test_a_wrong_out_is_refused_untouched(shape, dtype, cupy):
    out = cupy.zeros(shape, dtype)
    with pytest.raises(sparsec.Error):
        spmv()(A=uploaded(A), x=uploaded(x), out=out)
    assert not out.get().any()


def test_a_bound_matrix_is_not_vetted_again(emulated):
    kernel = pickle.loads(pickle.dumps(spmv().bind(A=uploaded(A))))
    before = len(emulated.launches)
    np.testing.assert_array_equal(kernel(x=uploaded(x)).get(), DENSE @ x)
    assert len(emulated.launches) == before + 1


@pytest.mark.parametrize("kind", ["csr", "csc", "coo"])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_result_on_an_operands_pattern(kind, dtype, cupy):
    text = f"S[i,j] = {dtype}(A[i,j] * x[j])"
    result = sparsec.evaluate(text, A=uploaded(A.asformat(kind)), x=uploaded(x), target="cuda")
    assert sp.issparse(result) == (dtype == "int64"), "CuPy has no matrices of integers"
    np.testing.assert_array_equal(downloaded(result).toarray(), DENSE * x)


@pytest.mark.parametrize("kind", ["csr", pytest.param("coo", marks=pytest.mark.slow)])
def test_a_result_with_64_bit_indices_stays_on_the_gpu(kind, cupy):
    wide = A.asformat(kind, copy=True)
    if kind == "coo":
        wide.coords = tuple(coordinates.astype(np.int64) for coordinates in wide.coords)
    else:
        wide.indptr, wide.indices = wide.indptr.astype(np.int64), wide.indices.astype(np.int64)
    result = sparsec.evaluate("S[i,j] = A[i,j] * x[j]", A=wide, x=uploaded(x), target="cuda")
    assert isinstance(result.data, cupy.ndarray)
    np.testing.assert_array_equal(downloaded(result).toarray(), DENSE * x)
    if not hasattr(cupy, "launches"):
        np.testing.assert_array_equal((result @ uploaded(x)).get(), DENSE * x @ x)


@pytest.mark.parametrize(
    ("kind", "array", "position", "value"),
    [
        ("csr", "indices", 4, 3),
        ("csr", "indices", 0, -1),
        ("csr", "indptr", 1, 4),
        ("csr", "indptr", 3, 10**6),
        ("csr", "indptr", 0, -5),
        ("csc", "indices", 2, 10**9),
        ("coo", "row", 4, 3),
        ("coo", "col", 1, -2),
    ],
)
def test_an_edit_that_corrupts_the_indices_is_refused(kind, array, position, value, cupy):
    kernel, matrix = sparsec.compile(SPMV, target="cuda"), uploaded(A.asformat(kind))
    out = kernel(A=matrix, x=uploaded(x))
    getattr(matrix, array)[position] = value
    with pytest.raises(sparsec.OperandError, match="A is corrupt"):
        kernel(A=matrix, x=uploaded(x), out=out)
    np.testing.assert_array_equal(out.get(), DENSE @ x)


@pytest.mark.slow
def test_a_shift_may_lie_on_the_gpu(cupy):
    result = sparsec.evaluate("y[i] = x[i + lo]", x=uploaded(x), lo=uploaded(np.array(1)), target="cuda")
    assert result.get().tolist() == [10, 100]


def test_a_subscript_out_of_range_is_refused(cupy):
    with pytest.raises(sparsec.OperandError, match="d"):
        sparsec.evaluate("y[e] = x[d[e]]", x=uploaded(x), d=uploaded(np.array([0, 3])), target="cuda")


def test_duplicates_are_summed_before_a_function_sees_them(cupy):
    messy = sp.csr_array(([1.0, 2, -4], [1, 0, 1], [0, 3]), shape=(1, 2))
    result = sparsec.evaluate("y[i] = sum(j, abs(A[i,j]))", A=uploaded(messy), target="cuda")
    assert result.get().tolist() == [5]


def test_gradients(cupy):
    gradients = spmv().vjp(uploaded(x), A=uploaded(A), x=uploaded(x))
    np.testing.assert_array_equal(downloaded(gradients["x"]), x @ DENSE)
    np.testing.assert_array_equal(downloaded(gradients["A"]).toarray(), np.outer(x, x) * (DENSE != 0))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", ["strided", "sparse_csr", "sparse_csc", "sparse_coo", "sparse_bsr"])
def test_torch_tensors(layout, cupy):
    torch = pytest.importorskip("torch")
    matrix = torch.tensor(DENSE)
    if layout != "strided":
        matrix = matrix.to_sparse(
            layout=getattr(torch, layout), blocksize=(1, 3) if "bsr" in layout else None
        )
    device = "cpu" if hasattr(cupy, "launches") else "cuda"
    operands = {"A": matrix.to(device), "x": torch.tensor(x, device=device)}
    with torch_on_emulated_gpu() if device == "cpu" else nullcontext():
        result = sparsec.evaluate("S[i,j] = A[i,j] * x[j]", operands, target="cuda")
    assert result.layout == matrix.layout
    np.testing.assert_array_equal(result.cpu().to_dense(), DENSE * x)


def test_the_cpu_target_says_where_gpu_arrays_go(cupy):
    with pytest.raises(sparsec.OperandError, match='target="cuda"'):
        sparsec.evaluate(SPMV, A=A, x=uploaded(x))


def test_without_cupy_only_a_call_fails(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert "__global__" in spmv().source
    with pytest.raises(sparsec.ToolchainError, match="needs CuPy"):
        spmv()(A=A, x=x)


def test_without_a_gpu(emulated, monkeypatch):
    monkeypatch.setattr(emulated.cuda.runtime, "getDeviceCount", lambda: 0)
    with pytest.raises(sparsec.ToolchainError, match="needs an NVIDIA GPU"):
        spmv()(A=A, x=x)


def test_assembly_is_refused():
    with pytest.raises(sparsec.FormatError, match="cannot assemble"):
        sparsec.compile("C[i,k] = A[i,j] * B[j,k]", A=A, B=A, target="cuda")


@pytest.mark.parametrize(
    ("schedule", "cause"),
    [
        ('bind(j, "threadIdx.x")', "race"),
        ('bind(i, "warp")', "blockIdx.x"),
        ('split(i, a, b, 4); split(b, c, d, 2); bind(a, "blockIdx.x"); bind(c, "blockIdx.x")', "blockIdx.x"),
        ('split(j, jo, ji, 3); rfactor(ji); bind(y_rf.ji, "threadIdx.x"); bind(y.ji, "threadIdx.x")', "race"),
        ("parallel(i)", "bind"),
    ],
)
def test_an_illegal_schedule_is_refused(schedule, cause):
    with pytest.raises(sparsec.ScheduleError, match=cause):
        spmv(schedule=schedule)


def test_a_bound_loop_has_no_next_iteration_to_compute_ahead():
    text = "T[i] = A[i,j] * x[j]; y[i] = relu(T[i]) + T[i]"
    schedule = 'compute_at(T, y.i); bind(y.i, "blockIdx.x"); double_buffer(T)'
    with pytest.raises(sparsec.ScheduleError, match="serial"):
        sparsec.compile(text, formats={"A": "csr"}, schedule=schedule, target="cuda")


def test_a_broadcast_out_is_refused(emulated):
    out = emulated.ndarray(np.lib.stride_tricks.as_strided(np.zeros(1), (3,), (0,)))
    with pytest.raises(sparsec.OperandError, match="broadcast"):
        spmv()(A=A, x=x, out=out)


def test_the_steps_of_a_scan_cannot_be_bound():
    with pytest.raises(sparsec.ScheduleError, match="scan"):
        sparsec.compile("X[0] = a; X[t+1] = 2 * X[t]", schedule='bind(t, "blockIdx.x")', target="cuda")


def test_loops_on_one_axis_need_equal_extents():
    text = "T[i,f] = A[i,j] * X[j,f]; Y[i,o] = T[i,f] * W[f,o]"
    schedule = 'compute_at(T, Y.i); bind(Y.i, "blockIdx.x"); reorder(T.f, T.j); reorder(Y.o, Y.f);'
    schedule += 'bind(T.f, "threadIdx.x"); bind(Y.o, "threadIdx.x")'
    options = {"formats": {"A": "csr"}, "target": "cuda", "schedule": schedule}
    assert "__syncthreads" in sparsec.compile(text, sizes={"f": 8, "o": 8}, **options).source
    with pytest.raises(sparsec.ScheduleError, match="extent"):
        sparsec.compile(text, sizes={"f": 8, "o": 4}, **options)


def test_the_cpu_target_refuses_a_bound_loop():
    with pytest.raises(sparsec.ScheduleError, match="cuda"):
        sparsec.compile(SPMV, formats={"A": "csr"}, schedule='bind(i, "blockIdx.x")')


def test_the_command_line(capsys):
    assert main([SPMV, "-f", "A=csr", "--target", "cuda"]) == 0
    assert capsys.readouterr().out == spmv().source
    assert main([SPMV, "--target", "cuda", "--name", "spmv"]) == 2
    assert "--target cuda" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.slow
def test_the_benchmark_agrees_with_its_peers(emulated, monkeypatch, capsys):
    pytest.importorskip("torch_geometric")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    gpu = import_module("gpu")
    assert not gpu.race(gpu.KERNELS, [gpu.Input("stencil", 9)], turns=1, device="cpu", calls=1)
    assert capsys.readouterr().out.count("| stencil") == len(gpu.KERNELS)
