import pymc as pm
import pytest

import pymc_gibbs as pg
from tests.statistics import assert_correct_posterior


@pytest.mark.parametrize(
    "conditional",
    [
        lambda r: pm.Gamma.dist(2.5, r),
        lambda r: pm.Weibull.dist(1.7, r),
        lambda r: pm.Kumaraswamy.dist(1.7, r),
    ],
)
def test_conditional_is_redrawn_for_native_and_symbolic_distributions(conditional):
    with pm.Model() as model:
        r = pm.Gamma("r", 8, 5)
        model.register_rv(conditional(r), "x")
        steps = [pg.Gibbs([r], sweeps=1), pg.CustomGibbs("x", conditional(r))]
    assert_correct_posterior(model, steps, draws=5000)
