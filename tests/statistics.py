"""Compare a chain with a reference sample, within the Monte Carlo error of both.

The reference is independent of the package: prior draws of the model, weighted by PyMC's likelihood if it has data.
For a model without data, whose outcome a second step updates, this is Geweke's (2004) joint-distribution test.
"""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size, rv_size_is_none
from pymc.logprob.utils import local_remove_check_parameter
from pymc.pytensorf import compile as compile_graph
from pytensor.compile.mode import Mode
from pytensor.graph import ancestors, graph_replace, rewrite_graph, vectorize_graph
from pytensor.graph.rewriting.basic import dfs_rewriter
from scipy import stats

import pymc_gibbs as pg

BATCH_COUNT = 50
FALSE_POSITIVE_RATE = 1e-4  # per comparison, over all its statistics
_MAX_STANDARD_ERROR = 0.025  # of a statistic with unit variance: above it, a test has too little power
_MAX_COLUMN_COUNT = 24


def sample_chain(model, step=None, draws=30_000, **kwargs):
    """Sample one chain, and return an array of draws for each variable."""
    options = {"tune": 500, "chains": 1, "cores": 1, "random_seed": 1, "quiet": True} | kwargs
    step = step or pg.Gibbs(model.free_RVs, sweeps=2, model=model)
    posterior = pg.sample(draws, step=step, model=model, **options).posterior
    return {name: values.values[0] for name, values in posterior.items()}


def _evaluate(graph, seed=0):
    return compile_graph([], graph, mode=Mode("py", None), random_seed=seed)()


def _build_batched_rv(rv, count, vectorize):
    """Return `rv` with a leading axis of `count` draws. `vectorize` adds that axis to each parameter."""
    op, batch_ndim = rv.owner.op, rv.ndim - rv.owner.op.ndim_supp
    parameters = [_evaluate(vectorize(x)) for x in op.dist_params(rv.owner)]
    if all(len(x) == 1 for x in parameters):
        return change_dist_size(rv, count, expand=True)
    size = op.size_param(rv.owner)
    padded = [
        np.expand_dims(x, tuple(range(1, batch_ndim + core_ndim + 2 - x.ndim)))
        for x, core_ndim in zip(parameters, op.ndims_params, strict=True)
    ]
    return getattr(op, "rv_op", op)(*padded, size=None if rv_size_is_none(size) else (count, *_evaluate(size)))


def sample_weighted_prior(model, count=100_000):
    """Return prior draws of the free variables and Deterministics, and each draw's relative likelihood."""
    prior_draws = {}

    def vectorize(graph, function=lambda x: x):
        """Return `function(graph)` with a leading draw axis, of length 1 if `graph` depends on no drawn variable."""
        placeholders = {x: x.type() for x in ancestors([graph], blockers=prior_draws) if x in prior_draws}
        single_draw = function(placeholders[graph] if graph in placeholders else graph_replace(graph, placeholders))
        return (
            vectorize_graph(single_draw, {placeholders[x]: pt.constant(prior_draws[x]) for x in placeholders})
            if placeholders
            else single_draw[None]
        )

    def build_log_likelihood(x, data):
        logp = pm.logp(x, data, warn_rvs=False).sum()
        return rewrite_graph(logp, include=(), custom_rewrite=dfs_rewriter(local_remove_check_parameter), clone=False)

    for seed, rv in enumerate(model.free_RVs):
        prior_draws[rv] = _evaluate(_build_batched_rv(rv, count, vectorize), seed)
    terms = [vectorize(y, lambda x, y=y: build_log_likelihood(x, model.rvs_to_values[y])) for y in model.observed_RVs]
    terms += [vectorize(potential, pt.sum) for potential in model.potentials]
    with np.errstate(all="ignore"):
        log_weights = np.fmax(sum(map(_evaluate, terms), np.zeros(count)), -np.inf)
    deterministics = {x.name: _evaluate(vectorize(x)) for x in model.deterministics}
    return {rv.name: x for rv, x in prior_draws.items()} | deterministics, np.exp(log_weights - log_weights.max())


def _select_columns(sample, names):
    """Select evenly spaced elements of each variable, including its first and last."""
    max_count, columns = max(2, _MAX_COLUMN_COUNT // len(names)), {}
    for name in names:
        flat = np.reshape(sample[name], (len(sample[name]), -1))
        indices = np.unique(np.linspace(0, flat.shape[1] - 1, max_count).round().astype(int))
        columns |= {f"{name}[{k}]": flat[:, k].astype(float) for k in indices}
    return columns


def _compute_ranks(x, knots):
    """Apply a bounded, increasing transform with variance near 1, so that heavy-tailed `x` has finite moments."""
    distinct, counts = np.unique(knots, return_counts=True)
    return np.interp(x, distinct, (counts.cumsum() - counts / 2) / counts.sum() - 0.5) * 12**0.5


def _compute_moments(ranks, weights):
    """Return the means of the ranks, squared ranks and their products, and batch-means variances of those means."""
    features = np.vstack([np.ones(len(weights)), ranks, (ranks**2 - 1) * 1.25**0.5])
    batches = zip(np.array_split(features, BATCH_COUNT, axis=1), np.array_split(weights, BATCH_COUNT), strict=True)
    sums = np.array([(x * w) @ x.T for x, w in batches])
    totals = sums[:, :1, :1]
    means = sums.sum(0) / totals.sum()
    return means, np.var((sums - means * totals) / totals.mean(), axis=0, ddof=1) / BATCH_COUNT


def assert_same_distribution(draws, expected, weights=None):
    """Compare each element's location and scale, and each pair's dependence, for variables in both samples."""
    names = [name for name in expected if name in draws]
    actual_columns, expected_columns = _select_columns(draws, names), _select_columns(expected, names)
    count, length = (len(x[names[0]]) for x in (expected, draws))
    weights = np.ones(count) if weights is None else weights
    knots = np.random.default_rng(0).choice(count, 200, p=weights / weights.sum())
    assert all(np.isfinite(x).all() for x in actual_columns.values())
    (actual_means, actual_variances), (expected_means, expected_variances) = (
        _compute_moments(
            np.array([_compute_ranks(columns[name], expected_columns[name][knots]) for name in columns]), w
        )
        for columns, w in ((actual_columns, np.ones(length)), (expected_columns, weights))
    )
    errors = np.sqrt(actual_variances + expected_variances + 1 / length**2)
    scores = np.abs(actual_means - expected_means) / errors
    labels = ["1", *actual_columns, *(f"squared {name}" for name in actual_columns)]
    worst = list(itertools.product(labels, repeat=2))[scores.argmax()]
    limit = stats.t.isf(FALSE_POSITIVE_RATE / scores.size, BATCH_COUNT - 1)
    assert scores.max() < limit, f"The mean of {' times '.join(worst)} differs by {scores.max():.1f} standard errors."
    if errors[0].max() > _MAX_STANDARD_ERROR:
        raise RuntimeError(f"Too few effective draws: {labels[errors[0].argmax()]} has error {errors[0].max():.3f}.")


def assert_matches_distribution(draws, distribution):
    """Compare a chain of scalars or vectors with the frozen SciPy `distribution`."""
    expected = distribution.rvs((100_000, *draws.shape[1:]), random_state=np.random.default_rng(0))
    assert_same_distribution({"x": draws}, {"x": expected})


def assert_correct_posterior(model, step=None, reference_model=None, count=100_000, draws=30_000):
    """Compare a chain with importance sampling of `model`, or of an equivalent `reference_model` if given."""
    assert_same_distribution(sample_chain(model, step, draws), *sample_weighted_prior(reference_model or model, count))


def assert_geweke(model, step, outcome="y", reference_model=None, draws=60_000):
    """Alternate `step` with draws of the variable `outcome`, and assert that the chain follows the prior."""
    assert_correct_posterior(model, [step, pg.Gibbs([outcome], sweeps=1, model=model)], reference_model, 50_000, draws)


def build_verified_step(model, kinds=None, *phrases, outcome="y"):
    """Build and verify a `Gibbs` step for all variables but `outcome`. Its plan must contain `kinds` and `phrases`."""
    step = pg.Gibbs([rv for rv in model.free_RVs if rv.name != outcome], sweeps=1, model=model)
    assert {name: step.plan.kinds[name] for name in kinds or ()} == (kinds or {}), step.plan
    assert all(phrase in str(step.plan) for phrase in phrases), step.plan
    pg.verify(step, sweeps=3)
    return step
