"""The products of Gram-Schmidt, against NumPy's."""

import numpy as np
import pytest

from pdn.linalg import products


@pytest.mark.parametrize("rows", [3, 25], ids=["kernels", "BLAS"])
@pytest.mark.parametrize("least_work", [np.inf, 0], ids=["one core", "two cores"])
def test_products_are_numpys(rows, least_work, monkeypatch):
    monkeypatch.setattr(products, "_WORTH_A_THREAD", least_work)
    rng = np.random.default_rng(0)
    few, many, weights = (rng.normal(size=size) for size in [(rows, 1301), (7, 1301), (rows, 7)])
    np.testing.assert_allclose(products.inner_products(few, many), few @ many.T, atol=1e-11)
    expected = few - weights @ many
    products.subtract_products(few, weights, many)
    np.testing.assert_allclose(few, expected, atol=1e-12)
