"""PyTorch's tensors as arguments, and kernels as its operators."""

import numpy as np
import pytest

import okl_py as okl
from tests import toolchains
from tests.test_modules import general_calls

pytestmark = pytest.mark.frameworks
torch = None


@pytest.fixture(autouse=True)
def _torch():
    """Only a process that runs one of these tests pays for the import."""
    globals()["torch"] = toolchains.library("torch")


@pytest.fixture(params=["Serial", pytest.param("CUDA", marks=pytest.mark.gpu)])
def module(request, _torch):
    with torch.device("cuda" if (device := toolchains.device(request.param)).mode == "CUDA" else "cpu"):
        yield device.buildModule(toolchains.ROOT / "tests/operators.okl")


def doubles(n=5):
    return [torch.rand(n, dtype=torch.float64, requires_grad=True) for _ in range(2)]


def test_tensors_take_the_fast_path(module, monkeypatch):
    slow, (a, b, out) = general_calls(module.add, monkeypatch), torch.ones(3, 4)
    module.add(4, a, b, out)
    module.add(4, torch.nn.Parameter(a.clone()), out, out)
    module.add(3, module.add.device.array(out), b, out[1:])
    with torch.inference_mode():
        module.add(4, a, out, last := torch.zeros(4))
    assert (last.tolist(), len(slow)) == ([4, 5, 5, 5], 1)


def test_every_write_bumps_the_version(module):
    device, add, one = module.add.device, module.add, torch.ones(4)
    saved, w = torch.full([4], 3.0), torch.ones(4, requires_grad=True)
    wrapped = device.wrap_memory(saved)
    with device.record() as step:
        add(4, one, one, saved)
    for write in [
        *[lambda: add(4, one, one, saved)] * 2,
        lambda: add(2, one, one, wrapped[2:]),
        lambda: wrapped.fill(9),
        lambda: wrapped.copy_from(np.ones(4, "f")),
        lambda: device.array(one).copy_to(saved),
        step,
    ]:
        loss = (w * saved).sum()
        write()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    loss = (w * saved).sum()
    add(4, saved, wrapped, torch.zeros(4))  # The first is not const, but is only read.
    loss.backward()
    assert w.grad.tolist() == [2] * 4
    saved.set_(torch.ones(4))
    with pytest.raises(okl.LaunchError, match="has moved"):
        step()


def test_a_tensor_that_requires_a_gradient_is_read_but_not_secretly_written(module):
    x, out = torch.ones(4, requires_grad=True), torch.zeros(4)
    for _ in range(2):
        module.add(4, x, x * 2, out)
    assert out.tolist() == [3] * 4
    with pytest.raises(okl.LaunchError, match=r"'out' .* autograd would not see .*torch_op"):
        module.add(4, out, out, x * 2)
    with torch.no_grad():
        module.add(4, out, out, x)
    with pytest.warns(okl.OklWarning, match="'out' requires a gradient"):
        module.add(4, x, x, x)
    assert module.add.device.array(x).to_ndarray().tolist() == [12] * 4


def test_faults_get_advice_in_torchs_words(module):
    one = torch.ones(8)
    module.add(4, one, one, one)
    for faulty, message in [
        (one[::2], r"not C-contiguous; pass \.contiguous\(\)"),
        (one.double(), r"\.to\(torch.float32\)"),
        (one.bfloat16(), r"\.to\(torch.float32\)"),
        (one._neg_view(), "resolve_neg"),
        (one.to_sparse(), "to_dense"),
        (one.to("meta"), "on another device"),
    ]:
        with pytest.raises(okl.LaunchError, match=message):
            module.add(4, one, faulty, torch.ones(8))
    with pytest.raises(okl.LaunchError, match="without memory"):
        torch.vmap(lambda row: module.add(4, row, one, one) or row)(torch.ones(2, 4))


def test_an_operator_passes_torchs_own_checks(module):
    scale = okl.torch_op(module.scale, backward=module.scaleBackward)
    x, w = doubles()
    torch.testing.assert_close(scale(x=x, w=w, alpha=3), 3 * w * x**2)
    assert set(torch.library.opcheck(scale, (None, 3.0, x, w)).values()) == {"SUCCESS"}
    assert torch.autograd.gradcheck(lambda x, w: scale(alpha=0.5, x=x[::2], w=w[::2]), (x, w))
    start = torch.ones(5, dtype=torch.float64)
    assert scale(5, 0, x, w, start).tolist() == start.tolist() == [1] * 5
    with pytest.raises(okl.LaunchError, match="'y' needs a gradient, but backward gives none"):
        scale(5, 1, x, w, start.requires_grad_()).sum().backward()


def test_backward_may_be_a_function(module):
    def backward(alpha, x, w, grad_y):
        return {"x": 2 * alpha * w * x * grad_y, "w": alpha * x * x * grad_y, "y": grad_y}

    scale = okl.torch_op(module.scale, backward=backward)
    assert torch.autograd.gradcheck(lambda x, w: scale(5, 2, x, w, x * w), doubles())


def test_outputs(module):
    x = torch.arange(6.0).reshape(2, 3)
    out, count = okl.torch_op(module.transpose, {"count": ()})(in_=x)
    assert (out.tolist(), count.shape, count.item()) == (x.T.tolist(), (), 6)
    narrowed = okl.torch_op(module.narrow)(scale=2, z=(x[0] * 1j).conj())
    assert (narrowed.dtype, narrowed.tolist()) == (torch.bfloat16, [0, -2, -4])
    for outputs in ("a", (2, 3), lambda a: a.shape, {"out": x}):
        assert okl.torch_op(module.add, outputs)(6, x, x).tolist() == (2 * x).tolist()
    for attempt, message in [
        (lambda: okl.torch_op(module.add)(6, x, x), "'out' has no known shape"),
        (lambda: okl.torch_op(module.add, "a")(6, x), "'b' is missing"),
        (lambda: okl.torch_op(module.add, {"a": "b"}), "outputs names 'a'; it may name out"),
        (lambda: okl.torch_op(module.add, backward=lambda grad_ot: 0), "did you mean 'grad_out'"),
    ]:
        with pytest.raises(okl.LaunchError, match=message):
            attempt()


def test_an_operator_compiles_whole(module):
    scale = okl.torch_op(module.scale, backward=module.scaleBackward)
    loss = torch.compile(
        lambda x, w: scale(alpha=2.0, x=x + 1, w=w).sum(), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    for n in (5, 70):
        x, w = doubles(n)
        loss(x, w).backward()
        torch.testing.assert_close((x.grad, w.grad), (4 * w * (x + 1), 2 * (x + 1) ** 2))


def test_a_bare_call_breaks_the_graph(module):
    @torch.compile(backend="aot_eager")
    def function(x):
        out = torch.zeros_like(x)
        module.add(4, x * 2, x, out)
        module.add(n=4, a=out, b=x, out=out)
        return out + 1

    assert [function(torch.full([4], float(value))).tolist() for value in (1, 2, 3)] == [[5] * 4, [9] * 4, [13] * 4]


@pytest.mark.gpu
def test_a_recording_follows_torchs_stream(cuda):
    add, a = cuda.buildModule(toolchains.ROOT / "tests/operators.okl").add, torch.zeros(2**20, device="cuda")
    with cuda.record() as step:
        add(len(a), a, a, a)
    add(len(a), a, a, a)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # A launch on any other stream would overtake the fill.
        a.fill_(5)
        step()
        add(len(a), a, a, a)
        assert bool((a == 20).all())
