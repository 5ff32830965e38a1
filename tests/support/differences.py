"""Holds `Kernel.vjp` against central differences of the kernel itself."""

import numpy as np
import scipy.sparse as sp

from support.checks import densify


def _moved(operand, direction):
    if not sp.issparse(operand):
        return operand + direction
    moved = operand.copy()
    moved.data = operand.data + direction
    return moved


def check_gradients(kernel, operands, wrt, seed=0, step=1e-6):
    """Compares the derivative along one random direction for each operand."""
    rng, result = np.random.default_rng(seed), densify(kernel(operands))
    # An infinite element, such as a maximum over no point, cannot take part in a difference.
    cotangent = np.where(np.isfinite(result), rng.standard_normal(result.shape), 0)
    gradients = kernel.vjp(cotangent, operands, wrt=wrt)
    assert list(gradients) == list(wrt)
    for name, gradient in gradients.items():
        operand = operands[name]
        assert np.shape(gradient) == np.shape(operand) and sp.issparse(gradient) == sp.issparse(operand)
        values = operand.data if sp.issparse(operand) else operand
        direction = rng.standard_normal(np.shape(values))
        ahead, behind = (
            densify(kernel(operands | {name: _moved(operand, s * direction)})) for s in (step, -step)
        )
        with np.errstate(invalid="ignore"):
            expected = np.where(np.isfinite(result), (ahead - behind) * cotangent, 0).sum() / (2 * step)
        along = densify(_moved(operand * 0, direction))
        np.testing.assert_allclose(
            (densify(gradient) * along).sum(), expected, rtol=1e-5, atol=1e-6, err_msg=name
        )
