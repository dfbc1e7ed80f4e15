"""PyTorch's tensors as arguments, and kernels as its operators."""

import numpy as np
import pytest

import okl_py as okl
from tests.runtime.test_modules import general_calls
from tests.support import toolchains

pytestmark = pytest.mark.frameworks
torch = None


@pytest.fixture(autouse=True)
def _torch():
    """Only a process that runs one of these tests pays for the import."""
    globals()["torch"] = toolchains.library("torch")


@pytest.fixture(params=["Serial", pytest.param("CUDA", marks=pytest.mark.gpu)])
def module(request, _torch):
    with torch.device("cuda" if (device := toolchains.device(request.param)).mode == "CUDA" else "cpu"):
        yield device.buildModule(toolchains.ROOT / "tests/support/operators.okl")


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


def test_no_write_hides_from_autograd(module):
    device, add, one = module.add.device, module.add, torch.ones(4)
    x, y = torch.ones(4, requires_grad=True), torch.zeros(4)
    wrapped, ones = device.wrap_memory(y), device.array(one)
    with device.record() as step:
        add(4, one, one, wrapped)
    writes = [
        *[lambda: add(4, one, one, y), lambda: add(4, ones, ones, wrapped)] * 2,
        lambda: add(2, one, one, wrapped[2:]),
        lambda: wrapped.fill(9),
        lambda: wrapped.__setitem__(slice(None, None, 2), ones[:2]),
        lambda: wrapped.copy_from(np.ones(4, "f")),
        lambda: wrapped.copy_from(ones),
        lambda: ones.copy_to(wrapped),
        lambda: ones.copy_to(y),
        step,
    ]

    def all_are_refused(message):
        before = y.tolist()
        for write in writes:
            with pytest.raises(okl.OklError, match=message):
                write()
        with pytest.raises((ValueError, okl.DeviceError), match=r"read-only|once it is shared"):
            wrapped.share()[0] = 7
        assert y.tolist() == np.asarray(wrapped).tolist() == before

    for write in writes:
        write()
    with torch.autograd.forward_ad.dual_level():
        y.copy_(torch.autograd.forward_ad.make_dual(torch.zeros(4), torch.ones(4)))
        all_are_refused("forward-mode derivative")
    y.copy_(3 * x)  # It gets a history only after it was wrapped and recorded.
    all_are_refused("autograd would not see")
    add(4, wrapped, wrapped, ones)
    assert ones.to_ndarray().tolist() == [6] * 4
    with torch.no_grad():
        for write in writes:
            write()
    assert y.tolist() == [2] * 4


@pytest.mark.parametrize("mode", ["Serial", "OpenCL"])
def test_a_native_kernel_writes_whatever_is_not_const(mode):
    head = {"Serial": 'extern "C" void k(const float *x, float *y)'}
    source = head.get(mode, "kernel void k(global const float *x, global float *y)") + "{ *y = *x; }"
    kernel = toolchains.device(mode).buildKernelFromString(source, "k", {"okl/enabled": False})
    kernel.set_run_dims(1, 1)
    x, out = 2 * torch.ones(1, requires_grad=True), torch.zeros(1)
    kernel(x, out)
    assert (out.item(), x._version) == (2, 0)
    with pytest.raises(okl.LaunchError, match="autograd would not see"):
        kernel(out, x)


@pytest.mark.parametrize(
    "move",
    [
        lambda tensor: tensor.resize_(100_000),
        lambda tensor: tensor.resize_(2),
        lambda tensor: tensor.set_(torch.zeros(4)),
        lambda tensor: setattr(tensor, "data", tensor.double()),
        lambda tensor: tensor.untyped_storage().resize_(0),
    ],
)
def test_a_wrapped_tensor_that_has_moved_is_refused(module, move):
    device, tensor = module.add.device, torch.zeros(4)
    wrapped, other = device.wrap_memory(tensor), device.zeros(4, "f")
    part = wrapped[1:]
    with device.record() as step:
        module.add(4, wrapped, other, other)
    uses = [
        lambda: module.add(4, other, other, wrapped),
        lambda: module.add(3, other, part, other),
        lambda: part.fill(1),
        lambda: other.copy_from(wrapped),
        wrapped.to_ndarray,
        wrapped.share,
        step,
    ]
    for use in uses:
        use()
    move(tensor)
    for use in uses:
        with pytest.raises(okl.OklError, match="moved"):
            use()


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
        (one.bfloat16(), r"dtype bfloat16, but .*\.to\(torch.float32\)"),
        (one.to(torch.float8_e5m2), "dtype float8_e5m2, but"),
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


def test_backward_names_either_value_of_an_array_that_is_updated_in_place(module):
    for backward in (
        lambda input_u, grad_u: 2 * input_u * grad_u,
        lambda output_u, grad_u: {"u": 2 * output_u.sqrt() * grad_u},
        module.squareBackward,
        okl.adjoint(module.square),
    ):
        square = okl.torch_op(module.square, backward=backward)
        assert torch.autograd.gradcheck(lambda u, square=square: square(u=u + 1), doubles()[0])
    with pytest.raises(okl.LaunchError, match=r"'u' is updated in place.*'input_u'.*'output_u'"):
        okl.torch_op(module.square, backward=lambda u, grad_u: 2 * u * grad_u)(u=doubles()[0])
    scale = okl.torch_op(module.scale, backward=lambda x, y, input_y, grad_y: (2 * (y - input_y) / x * grad_y, None))
    x, w = doubles()
    assert torch.autograd.gradcheck(lambda x: scale(alpha=3, x=x + 1, w=w.detach()), x)


def kernel_of(module, parameters, *bodies):
    nests = "".join(f"for (int i = 0; i < n; ++i; @tile(32, @outer, @inner)) {body}" for body in bodies)
    return module.add.device.buildKernelFromString(f"@kernel void k(const int n, {parameters}) {{ {nests} }}", "k")


def test_a_default_does_not_hide_an_argument_from_backward(module):
    def backward(x, w, grad_y, alpha=1, unrelated=2, **others):
        return unrelated * alpha * w * x * grad_y, alpha * x * x * grad_y

    scale = okl.torch_op(module.scale, lambda n=1: n, backward=backward)
    assert torch.autograd.gradcheck(lambda x, w: scale(5, 3, x, w), doubles())


def test_backward_may_clear_the_gradient_that_it_gets(module):
    def backward(n, input_u, grad_u):
        okl.adjoint(module.square)(n, input_u, grad_u)
        return grad_u

    square = okl.torch_op(module.square, backward=backward)
    assert torch.autograd.gradcheck(lambda u, w: w.sin() + square(u=u), doubles())


def test_backward_must_be_unambiguous_and_give_fitting_gradients(module):
    x, w = doubles()
    for backward, message in [
        (lambda x, grad_y: {"x": x[:, None] * grad_y}, r"the shape \(5, 5\) for 'x', which has \(5,\)"),
        (lambda: {"x": np.ones(5)}, "for 'x', not a tensor"),
    ]:
        with pytest.raises(okl.LaunchError, match=message):
            okl.torch_op(module.scale, backward=backward)(5, 1, x, w.detach()).sum().backward()
    kernel = kernel_of(module, "const double *grad_u, double *u @dim(n)", "u[i] = grad_u[i] * grad_u[i];")
    with pytest.raises(okl.LaunchError, match=r"'grad_u', which is a parameter, but would also belong to .*'u'"):
        okl.torch_op(kernel, backward=lambda grad_u: 2 * grad_u * grad_u)


@pytest.mark.parametrize(
    ("parameters", "bodies"),
    [
        ("const double *in, double *y", ["y[i] += in[i] * in[i];"]),
        ("const double *u, double *grad_u", ["grad_u[i] = u[i] * u[(i + 1) % n];"]),
        ("double *lambda, double *y", ["y[i] = exp(lambda[i] * y[i]);", "lambda[i] = y[i] * y[(i + 1) % n];"]),
    ],
)
def test_any_adjoint_serves_as_backward(module, parameters, bodies):
    kernel = kernel_of(module, parameters, *bodies)
    operator = okl.torch_op(kernel, backward=okl.adjoint(kernel))
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda x, y: operator(3, x, y), doubles(3), nondet_tol=1e-12)


def test_forward_mode_is_refused_beside_a_backward(module):
    scale, forward_ad = okl.torch_op(module.scale, backward=module.scaleBackward), torch.autograd.forward_ad
    x, w = (each.detach() for each in doubles())

    def function(x):
        return scale(alpha=1, x=x, w=w)

    def with_dual(primal):
        with forward_ad.dual_level():
            assert function(x).tolist() == (w * x * x).tolist()  # This one has no tangent.
            function(forward_ad.make_dual(primal, w))

    for attempt in (
        lambda: torch.func.jvp(function, (x,), (w,)),
        lambda: torch.func.jacfwd(function)(x),
        lambda: torch.func.jvp(lambda x: torch.func.jvp(lambda z: z * function(x), (w,), (w,))[1], (x,), (w,)),
        lambda: with_dual(x),
        lambda: with_dual(doubles()[0]),
    ):
        with pytest.raises(okl.LaunchError, match="'x' has a forward-mode derivative"):
            attempt()


def test_a_number_cannot_lose_a_derivative(module):
    name = f"numbers_{module.add.device.mode}"
    scale = okl.torch_op(module.scale, backward=module.scaleBackward, name=f"okl_tests::{name}")
    alpha, one = torch.tensor(2.0, requires_grad=True), torch.ones(1, dtype=torch.float64)
    for attempt, message in (
        (lambda: scale(1, alpha, one, one).backward(), "'alpha' needs a gradient, but backward gives none"),
        (lambda: torch.func.jvp(lambda a: scale(1, a, one, one), (one[0],), (one[0],)), "'alpha' has a forward-mode"),
        (lambda: scale(1, torch.ones(2), one, one), "'alpha' is a number, but this tensor has the shape"),
    ):
        with pytest.raises(okl.LaunchError, match=message):
            attempt()
    by_hand = okl.torch_op(module.scale, backward=lambda x, w, grad_y: {"alpha": (w * x * x * grad_y).sum()})
    assert torch.autograd.grad(by_hand(alpha=alpha, x=3 * one, w=one), alpha)[0].item() == 9
    with pytest.raises(RuntimeError, match="found type 'Tensor'"):
        getattr(torch.ops.okl_tests, name)(1, alpha, one, one)
    for constant in (alpha.detach(), np.float32(2), np.array(2.0), 2, 10**20):
        assert scale(1, constant, one, one).item() == float(constant)


def test_a_name_keeps_its_meaning(module):
    device, x = module.add.device, torch.ones(2)
    name = f"okl_tests::add_{device.mode}"

    def define(kernel):
        return okl.torch_op(kernel, "a", backward=lambda grad_out: (grad_out, grad_out), name=name)

    add = define(module.add)
    assert define(device.buildModule(toolchains.ROOT / "tests/support/operators.okl").add) is add
    subtracting = (toolchains.ROOT / "tests/support/operators.okl").read_text().replace("a[i] + b[i]", "a[i] - b[i]")
    torch.library.custom_op(f"{name}_theirs", lambda: x, mutates_args=(), schema="() -> Tensor")
    for attempt in (
        lambda: define(device.buildModuleFromString(subtracting).add),
        lambda: okl.torch_op(module.add, "a", backward=lambda grad_out: (grad_out, -grad_out), name=name),
        lambda: okl.torch_op(module.add, name=f"{name}_theirs"),
    ):
        with pytest.raises(okl.LaunchError, match="another operator has the name"):
            attempt()
    with pytest.raises(okl.LaunchError, match="namespace::name"):
        okl.torch_op(module.add, name="add")
    assert add(2, x, x).tolist() == [2, 2]


def test_bfloat16_goes_by_its_name(module):
    device, halves = module.add.device, torch.ones(2, dtype=torch.bfloat16)
    memory = device.wrap_memory(halves)
    assert "2 bfloat16" in repr(memory)
    for attempt, message in [
        (lambda: module.narrow(2, 1, torch.ones(2) * 1j, torch.ones(2)), r"needs bfloat16.*\.to\(torch.bfloat16\)"),
        (lambda: module.add(2, memory, memory, memory), "has the dtype bfloat16"),
        (lambda: memory.copy_from(np.ones(2, "f")), "between bfloat16 and float32"),
        (lambda: device.zeros(2, "f").__setitem__(..., memory), "values of bfloat16"),
    ]:
        with pytest.raises(okl.OklError, match=message):
            attempt()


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
        lambda alpha, x, w: scale(alpha=alpha, x=x + 1, w=w).sum(), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    for n, alpha in [(5, 2.0), (70, 3.0), (9, 4)]:
        x, w = doubles(n)
        loss(alpha, x, w).backward()
        torch.testing.assert_close((x.grad, w.grad), (2 * alpha * w * (x + 1), alpha * (x + 1) ** 2))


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
    add, a = cuda.buildModule(toolchains.ROOT / "tests/support/operators.okl").add, torch.zeros(2**20, device="cuda")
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
