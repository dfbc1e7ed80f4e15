"""Operators of PyTorch that have no `backward`, and derive their derivatives."""

import copy
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier

import pytest

import okl_py as okl
from okl_py.runtime.derivatives import derive
from okl_py.runtime.kernel import origin
from okl_py.storage.digests import digest
from tests.support import toolchains

pytestmark = pytest.mark.frameworks
torch = None


@cache
def _operators(mode):
    module = toolchains.device(mode).buildModule(toolchains.ROOT / "tests/support/differentiated.okl")
    return {name: okl.torch_op(module[name]) for name in module}


@pytest.fixture(params=["Serial", pytest.param("CUDA", marks=pytest.mark.gpu)])
def case(request):
    """The operators, and some data on their device. A default device would keep calls from the quick way."""
    globals()["torch"] = toolchains.library("torch")
    operators, where = _operators(request.param), "cuda" if request.param == "CUDA" else "cpu"
    x = torch.tensor([0.3, -0.8, 1.1], dtype=torch.float64, device=where)
    return operators, x, torch.tensor([2, 2, 0], dtype=torch.int32, device=where)


def kernel_like(operators, parameters, body):
    """A kernel with one loop over `n`, for the device of the operators."""
    source = f"""@kernel void k(const int n, {parameters}) {{
      for (int i = 0; i < n; ++i; @tile(32, @outer, @inner)) {{ {body} }}
    }}"""
    return operators["cube"]._calls._functional.kernel.device.buildKernelFromString(source, "k")


def test_gradcheck_passes_in_both_modes(case):
    operators, x, pick = case

    def mix(alpha, x, y):
        return operators["mix"](alpha=alpha, pick=pick, in_=x, y=y)

    inputs = [each.clone().requires_grad_() for each in (x[0], x, x.flip(0))]
    assert torch.autograd.gradcheck(mix, inputs, check_forward_ad=True, check_batched_grad=True, nondet_tol=1e-12)
    assert torch.autograd.gradcheck(lambda x: operators["twice"](x=x), inputs[1], check_forward_ad=True)


def test_the_transforms_agree_with_plain_torch(case):
    operators, x, _ = case
    func = torch.func
    for transform in (
        lambda f: func.grad(lambda x: f(x).sum()),
        func.jacrev,
        func.jacfwd,
        lambda f: lambda x: func.jvp(f, (x,), (x + 1,)),
        lambda f: lambda x: func.vmap(func.grad(lambda x: f(x).sum()))(torch.stack([x, 2 * x])),
        lambda f: func.grad(lambda x: func.vmap(f, 1)(torch.stack([x, 2 * x], 1)).sum()),
        lambda f: lambda x: func.vmap(f)(x.expand(0, 3)),
        *(lambda f, a=a, b=b: a(b(f)) for a in (func.jacrev, func.jacfwd) for b in (func.jacrev, func.jacfwd)),
    ):
        torch.testing.assert_close(transform(lambda x: operators["cube"](x=x))(x), transform(lambda x: x**3)(x))


def test_one_tensor_may_be_several_inputs_and_gradients(case):
    operators, x, _ = case
    found = torch.autograd.grad(operators["twice"](x=x.requires_grad_()), x, (x, x))
    torch.testing.assert_close(found, torch.autograd.grad((x.exp(), (x + x.roll(-1)).exp()), x, (x, x)))


def test_second_derivatives(case):
    operators, x, _ = case
    assert torch.autograd.gradgradcheck(lambda x: operators["cube"](x=x), x.requires_grad_(), check_fwd_over_rev=True)


def test_it_compiles_whole_with_a_gradient_for_a_number(case):
    operators, x, pick = case
    mix = operators["mix"]

    def loss(alpha, x):
        return mix(alpha=alpha, pick=pick, in_=x)[1].sum()

    inputs = torch.tensor(0.5, requires_grad=True), x.requires_grad_()
    found = torch.autograd.grad(torch.compile(loss, fullgraph=True, dynamic=True, backend="aot_eager")(*inputs), inputs)
    torch.testing.assert_close(found, torch.autograd.grad(((inputs[0] * x * x[pick]) ** 2).sum(), inputs))
    assert set(torch.library.opcheck(operators["cube"], (None, x)).values()) == {"SUCCESS"}


def test_tracing_registers_the_adjoint_under_a_name_that_lasts(case):
    """A later run may take its backward graph from disk, and so never ask for the gradient in Python."""
    _, x, _ = case
    mode, namespace = "CUDA" if x.is_cuda else "Serial", f"okl_lasting_{x.device.type}"
    module = toolchains.device(mode).buildModule(toolchains.ROOT / "tests/support/differentiated.okl")
    cube = okl.torch_op(module.cube, name=f"{namespace}::cube")
    torch.compile(lambda x: cube(x=x), fullgraph=True, backend="eager")(x.requires_grad_())
    names = sorted(name for name in torch._C._dispatch_get_all_op_names() if name.startswith(namespace))
    label = f"backward x {origin(derive(module.cube, 'backward', 'x').kernel)[1].loadable.parameters}"
    assert names == [f"{namespace}::cube", f"{namespace}::cube_{digest(label)[:12]}"]


def test_what_cannot_be_derived_is_an_error_only_once_it_is_needed(case):
    operators, x, _ = case
    y = operators["punned"](x=x.requires_grad_())
    assert y.tolist() == x.tolist()
    with pytest.raises(okl.TranslationError, match=r"differentiated.okl:25"):
        y.sum().backward()


def test_a_plain_call_leaves_the_dispatcher_out(case, monkeypatch):
    operators, x, _ = case
    cube, seen = operators["cube"], []
    overload = cube._opoverload
    monkeypatch.setattr(cube, "_opoverload", lambda *given, **named: seen.append(1) or overload(*given, **named))
    for each in (x, x + 1, x[:2], x[::2], torch.nn.Parameter(x)):
        torch.testing.assert_close([cube(x=each), cube(None, each), cube(y=-each, x=each)], [each**3] * 3)
    assert cube(2, x, x).tolist()[2] == cube(2, x, y=x).tolist()[2] == 1.1 and cube(1, x).shape == (1,)
    assert seen == []
    monkeypatch.undo()
    torch.testing.assert_close(cube(x=x._neg_view()), -(x**3))
    assert cube(x=x.to("meta")).shape == (3,)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        cube(x=x)
    assert any(event.name.startswith("okl::cube") for event in profile.events())


@pytest.mark.parametrize("body", ["if (0) y[i] = 1; z[i] = x[i] * y[i];", "double *p = y; p = z; p[i] = x[i] * y[i];"])
def test_an_output_that_is_never_written_passes_its_gradient_on(case, body):
    operators, x, _ = case
    operator = okl.torch_op(kernel_like(operators, "const double *x, double *y, double *z @dim(n)", body))
    assert torch.autograd.gradcheck(lambda y: operator(3, x, y), (x + 1).requires_grad_())


def test_forward_mode_survives_tracing(case):
    operators, x, _ = case

    def function(x):
        return operators["cube"](x=x) + x

    for backend in ("eager", "aot_eager"):
        compiled = torch.compile(lambda x: torch.func.jvp(function, (x,), (x,))[1], fullgraph=True, backend=backend)
        torch.testing.assert_close(compiled(x), 3 * x**3 + x)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Attempted to insert a get_attr")
        torch.testing.assert_close(torch.func.linearize(function, x)[1](x), 3 * x**3 + x)


def test_inputs_may_overlap_although_they_are_not_const(case):
    operators, x, _ = case
    kernel = kernel_like(
        operators, "@restrict double *x, @restrict double *w, double *y @dim(n)", "y[i] = x[i] * w[i];"
    )
    product = okl.torch_op(kernel)
    assert torch.autograd.gradcheck(lambda x: (product(3, x, x), product(2, x[1:], x[:2])), x.requires_grad_())


def test_derivatives_may_come_in_any_layout_and_dtype(case):
    operators, x, pick = case
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level():
        y = operators["cube"](x=forward_ad.make_dual(x, torch.ones_like(x, dtype=torch.float32)))
        torch.testing.assert_close(forward_ad.unpack_dual(y).tangent, 3 * x**2)
    picked = torch.gather(operators["cube"](x=x.requires_grad_()), 0, pick.long(), sparse_grad=True)
    torch.testing.assert_close(torch.autograd.grad(picked.sum(), x), torch.autograd.grad((x[pick] ** 3).sum(), x))


def test_threads_may_ask_for_the_first_gradient_together(case):
    operators, x, _ = case
    twice, together = okl.torch_op(operators["twice"]._calls._functional.kernel), Barrier(4)

    def gradient(x):
        total = twice(x=x.requires_grad_())[0].sum()
        together.wait()
        return torch.autograd.grad(total, x)[0]

    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(gradient, [x.clone() for _ in range(4)])), [x.exp()] * 4)


def test_a_model_may_be_copied_and_its_backward_pass_compiled(case):
    operators, x, _ = case
    total = copy.deepcopy(operators)["cube"](x=x.requires_grad_()).sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        total.backward()
    torch.testing.assert_close(x.grad, 3 * x**2)
