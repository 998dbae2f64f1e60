"""The estimate of the fraction of swapped views."""

import numpy as np
import pytest
import torch

from viewlab.audit.swap_mixture import SwapMixture


def fit_mixture(fraction, separation):
    rng = np.random.default_rng(0)
    z, permuted_z = rng.normal(size=(2, 1, 2000)).astype("f4")
    z[0, : int(2000 * fraction)] += separation
    return SwapMixture().fit(torch.tensor(z), torch.tensor(permuted_z + separation), 0.1)


@pytest.mark.parametrize("fraction", [0.15, 0.4, 0.8])
def test_fraction_and_separation_are_recovered(fraction):
    mixture = fit_mixture(fraction, 3)
    assert mixture.fraction.item() == pytest.approx(fraction, abs=0.05)
    assert mixture.swap_z.item() == pytest.approx(3, abs=1)
    probabilities = mixture.predict_swap_probability(torch.tensor([[-9, 9, torch.nan]]))[0]
    assert probabilities.round(decimals=1).tolist() == [0, 1, 0]


@pytest.mark.parametrize(("fraction", "separation"), [(0, 3), (0.03, 3), (0.3, 1), (0.3, 0)])
def test_small_or_unclear_fraction_is_zero(fraction, separation):
    mixture = fit_mixture(fraction, separation)
    assert mixture.fraction == 0
    assert mixture.predict_swap_probability(torch.tensor([[9.0]])) == 0
