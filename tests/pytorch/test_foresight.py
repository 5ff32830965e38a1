"""The backward pass is planned while the forward one is built, if autograd is likely to ask for it."""

from contextlib import nullcontext

import pytest

import sparsec
from sparsec import pipeline

torch = pytest.importorskip("torch")

from torch.testing import assert_close  # noqa: E402

from sparsec.torch import evaluate  # noqa: E402


@pytest.fixture
def planned(monkeypatch, tmp_path):
    """The results of each variant that has been planned, on an empty cache."""
    found, compile_variant = [], pipeline.compile_variant

    def noting(program, extents, variant):
        found.append([program.names[tensor] for tensor in variant.outputs])
        return compile_variant(program, extents, variant)

    monkeypatch.setenv("SPARSEC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(pipeline, "compile_variant", noting)
    return found


def test_the_backward_pass_finds_its_kernel_planned(planned):
    x, w = torch.arange(3.0).requires_grad_(), torch.ones(3, 2)
    y = evaluate("ahead[k] = sum(i, x[i] ** 2 * w[i,k])", x=x, w=w)
    assert len(planned) == 2
    y.sum().backward()
    assert len(planned) == 2
    assert_close(x.grad, 4 * x.detach())


@pytest.mark.parametrize("name", ["unrecorded", "constant"])
def test_nothing_is_planned_that_autograd_cannot_ask_for(planned, name):
    x = torch.arange(3.0).requires_grad_(name == "unrecorded")
    with torch.no_grad() if name == "unrecorded" else nullcontext():
        evaluate(f"{name}[i] = 3 * x[i]", x=x)
    assert planned == [[name]]


def test_what_has_no_gradient_is_refused_only_by_the_backward_pass(planned):
    z = torch.tensor([3 + 4j], requires_grad=True)
    y = evaluate("modulus[i] = abs(z[i])", z=z)
    assert_close(y, torch.tensor([5.0]))
    with pytest.raises(sparsec.Error, match="complex"):
        y.sum().backward()
