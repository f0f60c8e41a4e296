"""Seeded random models over every Op, dtype and distribution that the lowering supports.

Only the root of an expression can leave its domain. The algebra treats zero times NaN as zero, so an undefined
intermediate value is outside what it promises.
"""

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
from pymc.distributions.dist_math import i0e, i1e
from pytensor.tensor.linalg.summary import SLogDet
from scipy import sparse

from pymc_gibbs import config

LENGTH = 3
EXPRESSION_COUNT = 3
DTYPES = ("bool", "int8", "int16", "int32", "int64", "uint8", "float32", "float64")
MODERATE_FLOATS = (0.0, 1.0, -1.0, 0.5, 2.0, -3.0, 0.1, 6.0, 10.0, 1 / 3)
EXTREME_FLOATS = (1e-30, -1e-17, 1e-8, 1 - 1e-12, 40.0, -40.0, 750.0, -750.0, 1e8, 1e16, -1e20)


def to_real(x):
    return x.astype("int64") if x.type.dtype == "bool" else x


def to_positive(x):
    return abs(x.astype("float64")) + 1e-3


def to_condition(x):
    return x if x.type.dtype == "bool" else x > 0.25


def to_index(x):
    return pt.clip(x.astype("float64"), -LENGTH, LENGTH - 1).astype("int64")


def to_matrix(x, y):
    return to_real(x)[:, None] + to_real(y)[None, ::-1]


def to_covariance(x):
    return pt.outer(pt.tanh(1.0 * x), pt.tanh(1.0 * x)).astype("float64") + np.diag([1.0, 2.0, 3.0])


def to_exponential(x):
    return pt.exp(x.astype("float64"))


def to_probability(x):
    return pt.sigmoid(x.astype("float64"))


def build_long_sum(x, y):
    """Return a sum with more terms than the IR flattens. Its last term cancels its first."""
    x, y = x.astype("float64"), y.astype("float64")
    total = y
    for index in range(config.MAX_FLATTENED_OPERANDS + 2):
        total = total + pt.sin(x + index)
    return total - y


def build_shared_recurrence(x, y):
    """Return a graph in which each step reads the previous one twice, so that it is too costly to rewrite."""
    state, y = x.astype("float64"), y.astype("float64")
    for _ in range(8):
        state = 0.5 * state[[1, 2, 0]] + pt.switch(y > 0, 0.25 * state, y)
    return state


# For each domain, the functions that map any expression into it.
DOMAINS = {
    "r": [to_real],
    "p": [
        to_positive,
        to_exponential,
        to_probability,
        lambda x: 1 + to_exponential(x),
        lambda x: 1 - to_probability(x),
    ],
    "n": [lambda x: -to_positive(x), lambda x: -to_exponential(x), lambda x: pt.log(to_probability(x))],
    "u": [to_probability],
    "b": [to_condition],
    "i": [to_index],
    "a": [lambda x: x],
}
REWRITTEN_OPS = ("Add", "Sub", "Mul", "TrueDiv", "Pow", "Sqr", "Sqrt", "Abs", "Exp", "Log", "Log1p", "Switch", "Sum")
SPARSE_MATRIX = sparse.csr_matrix([[1.0, 0, -2], [0, 0, 0], [0, 3, 1]])

# For each Op, the domain of each argument, and a function of vectors that applies it and returns a vector.
OPS = {
    "Add": ("rr", pt.add), "Sub": ("rr", pt.sub), "Mul": ("aa", pt.mul), "TrueDiv": ("rp", pt.true_div),
    "IntDiv": ("rp", pt.int_div), "Mod": ("rp", pt.mod), "Neg": ("r", pt.neg), "Reciprocal": ("p", pt.reciprocal),
    "Pow": ("pr", pt.pow), "Sqr": ("r", pt.sqr), "Sqrt": ("p", pt.sqrt), "Identity": ("a", pt.identity),
    "Abs": ("r", pt.abs), "Sign": ("r", pt.sign), "Exp": ("r", pt.exp), "Exp2": ("r", pt.exp2),
    "Expm1": ("r", pt.expm1), "Log": ("p", pt.log), "Log2": ("p", pt.log2), "Log10": ("p", pt.log10),
    "Log1p": ("p", pt.log1p), "Log1mexp": ("n", pt.log1mexp), "Sigmoid": ("r", pt.sigmoid),
    "Softplus": ("r", pt.softplus), "Tanh": ("r", pt.tanh), "Erf": ("r", pt.erf), "Erfc": ("r", pt.erfc),
    "Erfcx": ("r", pt.erfcx), "GammaLn": ("p", pt.gammaln), "Sin": ("r", pt.sin), "Cos": ("r", pt.cos),
    "Tan": ("r", pt.tan), "Sinh": ("r", pt.sinh), "Cosh": ("r", pt.cosh), "ArcTan": ("r", pt.arctan),
    "Floor": ("r", pt.floor), "Trunc": ("r", pt.trunc), "Ceil": ("r", pt.ceil), "Maximum": ("rr", pt.maximum),
    "Minimum": ("rr", pt.minimum), "Clip": ("rrr", pt.clip), "LT": ("aa", pt.lt), "LE": ("aa", pt.le),
    "GT": ("aa", pt.gt), "GE": ("aa", pt.ge), "EQ": ("aa", pt.eq), "NEQ": ("aa", pt.neq),
    "IsNan": ("r", lambda x: pt.isnan(1.0 * x)), "IsInf": ("r", lambda x: pt.isinf(1.0 * x)),
    "Switch": ("baa", pt.switch), "AND": ("bb", pt.and_), "OR": ("bb", pt.or_), "XOR": ("bb", pt.xor),
    "Invert": ("b", pt.invert), "RoundHalfToEven": ("p", pt.round),
    "RoundHalfAwayFromZero": ("p", pt.round_half_away_from_zero),
    "GammaInc": ("pp", pt.gammainc), "GammaIncC": ("pp", pt.gammaincc), "BetaInc": ("ppu", pt.betainc),
    "ArcSin": ("u", pt.arcsin), "ArcCos": ("u", pt.arccos), "ArcSinh": ("r", pt.arcsinh), "ArcTanh": ("u", pt.arctanh),
    "ArcCosh": ("p", lambda x: pt.arccosh(1 + x)), "ArcTan2": ("rr", pt.arctan2), "Gamma": ("p", pt.gamma),
    "Psi": ("p", pt.psi), "TriGamma": ("p", pt.tri_gamma), "PolyGamma": ("ip", lambda i, x: pt.polygamma(abs(i), x)),
    "I0": ("r", pt.i0), "I1": ("r", pt.i1), "I0e": ("r", i0e), "I1e": ("r", i1e), "J0": ("r", pt.j0),
    "J1": ("r", pt.j1), "Jv": ("up", pt.jv), "Ive": ("up", pt.ive), "Kve": ("up", pt.kve), "Erfinv": ("u", pt.erfinv),
    "Erfcinv": ("u", pt.erfcinv), "NdtriExp": ("n", pt.ndtri_exp), "Owens_t": ("rr", pt.owens_t),
    "GammaIncInv": ("pu", pt.gammaincinv), "GammaIncCInv": ("pu", pt.gammainccinv),
    "BetaIncInv": ("ppu", pt.betaincinv), "Hyp2F1": ("uu", lambda a, z: pt.hyp2f1(a, 0.5, 2.5, -z)),
    "SortOp": ("rr", lambda x, y: pt.sort(to_matrix(x, y), axis=0)[:, 1]),
    "ArgSortOp": ("r", lambda x: pt.argsort(x, kind="stable")),
    "Cast": ("r", lambda x: pt.clip(1.0 * x, -1e6, 1e6).astype("int32")),
    "Second": ("aa", pt.second),
    "IfElse": ("brr", lambda c, x, y: pytensor.ifelse(c[0], x.astype("float64"), y.astype("float64"))),
    "Sum": ("rr", lambda x, y: to_matrix(x, y).sum(0)),
    "Prod": ("aa", lambda x, y: pt.stack([to_real(x), to_real(y)]).prod(0)),
    "Max": ("rr", lambda x, y: to_matrix(x, y).max(1)),
    "Min": ("rr", lambda x, y: pt.math.Min(axis=0)(to_matrix(x, y))),
    "Any": ("bb", lambda x, y: pt.stack([x, y]).any(0)),
    "All": ("bb", lambda x, y: pt.stack([x, y]).all(0)),
    "CumOp": ("r", pt.cumsum),
    "Join": ("rr", lambda x, y: pt.concatenate([x[1:], y[:1]])),
    "MakeVector": ("rr", lambda x, y: pt.stack([x[2], y[0], x[0]])),
    "Subtensor": ("rri", lambda x, y, i: to_matrix(x, y)[::-1, i[0]]),
    "AdvancedSubtensor": ("rri", lambda x, y, i: to_matrix(x, y)[i, [2, 0, 0]]),
    "IncSubtensor": ("rr", lambda x, y: x.astype("float64")[1:].set(y[:2])),
    "AdvancedIncSubtensor": ("rr", lambda x, y: x.astype("float64")[[0, 2, 0]].inc(y)),
    "Dot": ("rrr", lambda x, y, z: to_matrix(x, y).astype("float64") @ z),
    "StructuredDot": ("r", lambda x: pytensor.sparse.structured_dot(SPARSE_MATRIX, x.astype("float64")[:, None])[:, 0]),
    "MatrixInverse": ("r", lambda x: pt.linalg.inv(to_covariance(x))[1]),
    "Cholesky": ("r", lambda x: pt.linalg.cholesky(to_covariance(x))[2]),
    "SolveTriangular": ("r", lambda x: pt.linalg.solve_triangular(to_covariance(x), x)),
    "CholeskySolve": ("r", lambda x: pt.linalg.cho_solve((to_covariance(x), True), x)),
    "Solve": ("r", lambda x: pt.linalg.solve(to_covariance(x), x)),
    "Det": ("r", lambda x: x * pt.linalg.det(to_covariance(x))),
    "SLogDet": ("r", lambda x: x * SLogDet()(to_covariance(x))[1]),
    "Eigh": ("r", lambda x: pt.linalg.eigh(to_covariance(x))[0]),
    "DimShuffle": ("rr", lambda x, y: to_matrix(x, y).T[0]),
    "Reshape": ("rr", lambda x, y: to_matrix(x, y).reshape((-1,))[2:5]),
    "Alloc": ("a", lambda x: pt.alloc(x[1], LENGTH)),
    "ExtractDiag": ("rr", lambda x, y: pt.diagonal(to_matrix(x, y))),
    "Repeat": ("a", lambda x: pt.repeat(x, np.array([2, 0, 1]), axis=0)),
    "Split": ("rr", lambda x, y: pt.split(pt.concatenate([x, y]), [1, 3, 2], n_splits=3)[1]),
    "JoinDims": ("rr", lambda x, y: pt.join_dims(to_matrix(x, y))[1::3]),
    "SplitDims": ("rr", lambda x, y: pt.split_dims(pt.concatenate([x, y]), shape=(3, 2), axis=0)[:, 1]),
    # Compositions that the algebra rewrites.
    "cumulative product": ("i", pt.cumprod),
    "positive product": ("pp", lambda x, y: pt.stack([x, y]).prod(0)),
    "integer power": ("ri", lambda x, i: pt.clip(x * i, -50, 50) ** abs(i)),
    "integer remainder": ("ri", lambda x, i: x % (2 * i + 1) + x // (2 * i + 1)),
    "complement": ("r", lambda x: 1 - x),
    "masked link": ("br", lambda c, x: pt.log(1 - c * pt.sigmoid(x))),
    "logistic": ("r", lambda x: pt.exp(x) / (1 + pt.exp(x))),
    "log of sum": ("rr", lambda x, y: pt.log(pt.exp(x) + pt.exp(y))),
    "logsumexp": ("rr", lambda x, y: pt.logsumexp(to_matrix(x, y).astype("float64"), axis=1)),
    "softmax": ("r", lambda x: pm.math.softmax(x.astype("float64"), axis=0)),
    "probit": ("r", lambda x: pt.log(pm.math.invprobit(x))),
    "unselected NaN": ("rr", lambda x, y: pt.switch(x > 0, pt.log(x.astype("float64")), y)),
    "long sum": ("rr", build_long_sum),
    "shared recurrence": ("rr", build_shared_recurrence),
}  # fmt: skip


class GraphGenerator:
    """Draws expressions of length `LENGTH` in the current model."""

    def __init__(self, seed):
        self.rng, self._data_count = np.random.default_rng(seed), 0
        self._variables, self._expressions = {}, []

    def choose(self, options):
        return list(options)[self.rng.integers(len(options))]

    def draw_variable(self):
        constructors = {
            "real": lambda: pm.Normal("real", shape=LENGTH),
            "scale": lambda: pt.broadcast_to(pm.HalfNormal("scale"), (LENGTH,)),
            "unit": lambda: pm.Uniform("unit", shape=LENGTH),
            "count": lambda: pm.DiscreteUniform("count", -2, 6, shape=LENGTH),
            "flag": lambda: pm.Bernoulli("flag", 0.5, shape=LENGTH),
        }
        name = self.choose(constructors)
        if name not in self._variables:
            self._variables[name] = constructors[name]()
        return self._variables[name]

    def draw_constant(self):
        dtype, size = np.dtype(self.choose(DTYPES)), self.choose([1, LENGTH])
        is_extreme = self.rng.random() < 0.4
        if dtype.kind == "f":
            options = MODERATE_FLOATS + EXTREME_FLOATS * is_extreme
        elif dtype.kind == "b":
            options = (False, True)
        else:
            options = (0, 1, 2, 3, 7, *[-1, -4] * (dtype.kind == "i"), *[min(np.iinfo(dtype).max, 90_000)] * is_extreme)
        array = np.broadcast_to(np.array([self.choose(options) for _ in range(size)], dtype), LENGTH).copy()
        if self.rng.random() < 0.5:
            return pt.constant(array)
        self._data_count += 1
        return pm.Data(f"data_{self._data_count}", array)

    def draw_constant_expression(self):
        """Return a constant, or one Op of constants, which the lowering folds."""
        if self.rng.random() < 0.8:
            return self.draw_constant()
        domains, function = OPS[self.choose(OPS)]
        result = function(*(self.choose(DOMAINS[domain])(self.draw_constant()) for domain in domains))
        can_wrap = result.type.dtype in ("int8", "int16", "int32", "uint8")  # in PyTensor; the lowering uses 64 bits
        return self.draw_constant() if can_wrap else result

    def draw_expression(self, depth, name=None):
        """Return a graph that reads a variable. If the Op's `name` is given, its arguments can leave its domain."""
        if not depth:
            return self.draw_variable()
        if name is None and self._expressions and self.rng.random() < 0.2:  # repeated terms can cancel
            return self.choose(self._expressions[-3:])
        is_unrestricted = name is not None and self.rng.random() < 0.3
        domains, function = OPS[name or self.choose(self.choose([OPS, REWRITTEN_OPS]))]
        random_index = len(domains) - 1 if function is pt.second else self.rng.integers(len(domains))
        arguments = []
        for index, domain in enumerate(domains):
            is_constant = index != random_index and self.rng.random() < 0.6
            inner_depth = max(0, depth - self.choose([1, 1, 2]))
            x = self.draw_constant_expression() if is_constant else self.draw_expression(inner_depth)
            is_kept = is_unrestricted and domain in "pn" and "float" in x.type.dtype
            arguments.append(x if is_kept else self.choose(DOMAINS[domain])(x))
        result = function(*arguments)
        if name is None:
            self._expressions.append(result)
        return result

    def draw_real(self):
        x = self.draw_expression(self.rng.integers(2)).astype("float64")
        return x + self.choose(EXTREME_FLOATS) if self.rng.random() < 0.15 else x

    def draw_positive(self):
        x = self.choose([to_positive, pt.exp, pt.softplus])(pt.clip(self.draw_real(), -30, 30))
        return x * self.choose([1, 1, 1, 1e-8, 1e3, 1e8])

    def draw_probability(self):
        return self.choose([pt.sigmoid, pm.math.invprobit, lambda x: 1 - pt.exp(-pt.exp(x))])(self.draw_real())

    def draw_simplex(self):
        return pm.math.softmax(self.draw_real(), axis=0)

    def draw_covariance(self):
        return to_covariance(self.draw_real()) * self.draw_positive()[0]

    def draw_parameter(self, code):
        draw = {
            "r": self.draw_real, "p": self.draw_positive, "u": self.draw_probability, "w": self.draw_simplex,
            "c": self.draw_covariance, "s": lambda: self.draw_positive()[0],
            "n": lambda: 7 + abs(to_index(self.draw_real())),
        }  # fmt: skip
        return draw[code]()


REALS, POSITIVES, FRACTIONS = np.array([-1.5, 0.25, 30.0]), np.array([1e-3, 1.5, 40.0]), np.array([1e-6, 0.4, 0.999])
COUNTS, ROWS = np.array([0, 2, 7]), np.array([[0.3, -1.0, 2.0], [1.0, 2.0, -0.5]])
SCATTER = ROWS.T @ ROWS + np.eye(LENGTH)
ADJACENCY = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])


def bind_distribution(cls, *names, **fixed):
    return lambda *parameters, **options: cls("y", **dict(zip(names, parameters, strict=True)), **fixed, **options)


# For each distribution: the code of each parameter, its constructor, and a value in its support, or None if it is
# always free.
DISTRIBUTIONS = {
    "Flat": ("", lambda **options: pm.Flat("y", shape=LENGTH, **options), None),
    "HalfFlat": ("", lambda **options: pm.HalfFlat("y", shape=LENGTH, **options), None),
    "Uniform": ("pp", lambda a, b, **options: pm.Uniform("y", -a, 0.5 + b, **options), FRACTIONS),
    "Normal": ("rp", bind_distribution(pm.Normal, "mu", "sigma"), REALS),
    "Normal by tau": ("rp", bind_distribution(pm.Normal, "mu", "tau"), REALS),
    "HalfNormal": ("p", bind_distribution(pm.HalfNormal, "sigma"), POSITIVES),
    "LogNormal": ("rp", bind_distribution(pm.LogNormal, "mu", "sigma"), POSITIVES),
    "TruncatedNormal": ("rp", bind_distribution(pm.TruncatedNormal, "mu", "sigma", lower=-2, upper=31), REALS),
    "StudentT": ("prp", bind_distribution(pm.StudentT, "nu", "mu", "sigma"), REALS),
    "Cauchy": ("rp", bind_distribution(pm.Cauchy, "alpha", "beta"), REALS),
    "HalfStudentT": ("pp", bind_distribution(pm.HalfStudentT, "nu", "sigma"), POSITIVES),
    "HalfCauchy": ("p", bind_distribution(pm.HalfCauchy, "beta"), POSITIVES),
    "Laplace": ("rp", bind_distribution(pm.Laplace, "mu", "b"), REALS),
    "AsymmetricLaplace": ("prp", bind_distribution(pm.AsymmetricLaplace, "kappa", "mu", "b"), REALS),
    "Gamma": ("pp", bind_distribution(pm.Gamma, "alpha", "beta"), POSITIVES),
    "Exponential": ("p", bind_distribution(pm.Exponential, "lam"), POSITIVES),
    "InverseGamma": ("pp", bind_distribution(pm.InverseGamma, "alpha", "beta"), POSITIVES),
    "Weibull": ("pp", bind_distribution(pm.Weibull, "alpha", "beta"), POSITIVES),
    "Pareto": ("pu", bind_distribution(pm.Pareto, "alpha", "m"), 0.5 + POSITIVES),
    "Beta": ("pp", bind_distribution(pm.Beta, "alpha", "beta"), FRACTIONS),
    "Bernoulli": ("u", bind_distribution(pm.Bernoulli, "p"), np.array([0, 1, 1])),
    "Binomial": ("nu", bind_distribution(pm.Binomial, "n", "p"), COUNTS),
    "BetaBinomial": ("npp", bind_distribution(pm.BetaBinomial, "n", "alpha", "beta"), COUNTS),
    "NegativeBinomial": ("pp", bind_distribution(pm.NegativeBinomial, "mu", "alpha"), COUNTS),
    "Geometric": ("u", bind_distribution(pm.Geometric, "p"), 1 + COUNTS),
    "Poisson": ("p", bind_distribution(pm.Poisson, "mu"), COUNTS),
    "DiscreteUniform": ("n", bind_distribution(pm.DiscreteUniform, "upper", lower=0), COUNTS),
    "DiracDelta": ("n", bind_distribution(pm.DiracDelta, "c"), np.array([7, 7, 7])),
    # Multivariate and compound rules.
    "MvNormal": ("rc", bind_distribution(pm.MvNormal, "mu", "cov"), ROWS),
    "MvNormal by tau": ("rc", bind_distribution(pm.MvNormal, "mu", "tau"), ROWS),
    "MvNormal by chol": ("rc", bind_distribution(pm.MvNormal, "mu", "chol"), ROWS),
    "GaussianRandomWalk": ("s", lambda s, **options: pm.GaussianRandomWalk(
        "y", 0.5, s, init_dist=pm.Normal.dist(), shape=LENGTH, **options), REALS),
    "AR": ("rs", lambda rho, s, **options: pm.AR(
        "y", rho[:2], s, constant=True, ar_order=1, init_dist=pm.Normal.dist(), shape=LENGTH, **options), REALS),
    "ZeroSumNormal": ("s", bind_distribution(pm.ZeroSumNormal, "sigma", shape=LENGTH), np.array([1.0, -3, 2])),
    "CAR": ("rs", bind_distribution(pm.CAR, "mu", "tau", W=ADJACENCY, alpha=0.7), REALS),
    "ICAR": ("s", bind_distribution(pm.ICAR, "sigma", W=ADJACENCY), REALS),
    # PyMC cannot build the density of a free Wishart with a random scale.
    "Wishart": ("c", lambda scale, **options: pm.MvNormal(
        "y", 0, tau=pm.Wishart("precision", 5, np.eye(LENGTH)) + scale, observed=ROWS), ROWS),
    "observed Wishart": ("c", lambda scale, **options: pm.Wishart("y", 5, scale, observed=SCATTER), SCATTER),
    "Dirichlet": ("p", bind_distribution(pm.Dirichlet, "a"), np.array([1e-6, 0.4, 0.6 - 1e-6])),
    "Categorical": ("w", bind_distribution(pm.Categorical, "p"), np.array([0, 2, 2])),
    "Multinomial": ("w", bind_distribution(pm.Multinomial, "p", n=9), COUNTS),
    "NormalMixture": ("wrp", bind_distribution(pm.NormalMixture, "w", "mu", "sigma"), REALS),
    "ZeroInflatedPoisson": ("up", bind_distribution(pm.ZeroInflatedPoisson, "psi", "mu"), COUNTS),
    "Mixture": ("rp", lambda mu, b, **options: pm.Mixture(
        "y", [0.3, 0.7], [pm.Normal.dist(mu), pm.Exponential.dist(b)], default_transform=None, **options), REALS),
    "Truncated": ("pp", lambda a, b, **options: pm.Truncated(
        "y", pm.Weibull.dist(a, b), lower=1e-4, upper=50, **options), POSITIVES),
    "Truncated count": ("p", lambda mu, **options: pm.Truncated(
        "y", pm.Poisson.dist(mu), lower=1, **options), 1 + COUNTS),
    "Censored": ("rp", lambda mu, sigma, **options: pm.Censored(
        "y", pm.Normal.dist(mu, sigma), lower=-1.5, upper=30, **options), REALS),
    "Censored lifetime": ("p", lambda lam, **options: pm.Censored(
        "y", pm.Exponential.dist(lam), upper=40, **options), POSITIVES),
    "missing values": ("rc", lambda mu, cov, **options: pm.MvNormal(
        "y", mu, cov, observed=np.where(ROWS == 1, np.nan, ROWS)), ROWS),
    # Densities that come from PyMC's `logp`.
    "Logistic": ("rp", bind_distribution(pm.Logistic, "mu", "s"), REALS),
    "Gumbel": ("rp", bind_distribution(pm.Gumbel, "mu", "beta"), REALS),
    "Moyal": ("rp", bind_distribution(pm.Moyal, "mu", "sigma"), REALS),
    "ExGaussian": ("rpp", bind_distribution(pm.ExGaussian, "mu", "sigma", "nu"), REALS),
    "SkewNormal": ("rpr", bind_distribution(pm.SkewNormal, "mu", "sigma", "alpha"), REALS),
    "SkewStudentT": ("ppr", bind_distribution(pm.SkewStudentT, "a", "b", "mu"), REALS),
    "Triangular": ("u", bind_distribution(pm.Triangular, "c", lower=0, upper=1), FRACTIONS),
    "Kumaraswamy": ("pp", bind_distribution(pm.Kumaraswamy, "a", "b"), FRACTIONS),
    "LogitNormal": ("rp", bind_distribution(pm.LogitNormal, "mu", "sigma"), FRACTIONS),
    "Wald": ("pp", bind_distribution(pm.Wald, "mu", "lam"), POSITIVES),
    "Rice": ("pp", bind_distribution(pm.Rice, "nu", "sigma"), POSITIVES),
    "VonMises": ("rp", bind_distribution(pm.VonMises, "mu", "kappa"), FRACTIONS),
    "HyperGeometric": ("n", bind_distribution(pm.HyperGeometric, "k", N=30, n=8), COUNTS),
    "DiscreteWeibull": ("up", bind_distribution(pm.DiscreteWeibull, "q", "beta"), COUNTS),
    "HurdleGamma": ("up", bind_distribution(pm.HurdleGamma, "psi", "alpha", beta=2), np.array([0, 1.5, 40])),
    "OrderedLogistic": ("r", bind_distribution(pm.OrderedLogistic, "eta", cutpoints=[-1.0, 2.0]), np.array([0, 1, 2])),
    "DirichletMultinomial": ("p", bind_distribution(pm.DirichletMultinomial, "a", n=9), COUNTS),
    "StickBreakingWeights": ("s", bind_distribution(pm.StickBreakingWeights, "alpha", K=2), np.array([0.1, 0.3, 0.6])),
    "MvStudentT": ("src", bind_distribution(pm.MvStudentT, "nu", "mu", "scale"), ROWS),
    "MatrixNormal": ("c", bind_distribution(pm.MatrixNormal, "colcov", mu=0 * ROWS, rowcov=np.eye(2)), ROWS),
    "KroneckerNormal": ("cs", lambda cov, s, **options: pm.KroneckerNormal(
        "y", np.zeros(2 * LENGTH), covs=[np.eye(2) + 0.5, cov], sigma=s, **options), ROWS.ravel()),
    "GARCH11": ("su", lambda omega, u, **options: pm.GARCH11(
        "y", omega, 0.5 * u[0], 0.4 * u[1], 1.0, shape=LENGTH, **options), REALS),
    "EulerMaruyama": ("rs", lambda rate, s, **options: pm.EulerMaruyama(
        "y", 0.1, lambda x, rate, s: (rate * x, s), (rate[0], s), init_dist=pm.Normal.dist(), shape=LENGTH, **options),
        REALS),
    "Interpolated": ("", bind_distribution(
        pm.Interpolated, x_points=np.array([0.0, 0.3, 1]), pdf_points=np.array([0.5, 2, 0.1])), None),
    "LKJCorr": ("", bind_distribution(pm.LKJCorr, n=LENGTH, eta=2.0), None),
    "LKJCholeskyCov": ("s", lambda s, **options: pm.LKJCholeskyCov(
        "y", n=LENGTH, eta=2.0, sd_dist=pm.Exponential.dist(s), compute_corr=False), None),
}  # fmt: skip


def build_random_model(seed, expression_count=EXPRESSION_COUNT):
    """Return the model of `seed`. Consecutive seeds cycle through the distributions, and through the Ops as roots."""
    generator = GraphGenerator(seed)
    with pm.Model() as model:
        for index in range(expression_count):
            name = list(OPS)[(EXPRESSION_COUNT * seed + index) % len(OPS)]
            expression = generator.draw_expression(generator.rng.integers(1, 4), name)
            pm.Deterministic(f"value_{index}", expression)
            pm.Potential(f"term_{index}", expression.astype("float64"))
        codes, construct, value = list(DISTRIBUTIONS.values())[seed % len(DISTRIBUTIONS)]
        parameters = [generator.draw_parameter(code) for code in codes]
        if value is not None and generator.rng.random() < 0.7:
            construct(*parameters, observed=value)
        else:
            construct(*parameters)
        # Enough rows for compression, and a scaled effect for centering.
        design = generator.rng.normal(size=(20, LENGTH))
        effect = generator.draw_variable() * generator.draw_variable()
        pm.Normal("response", design @ effect, 2.0, observed=design.sum(1) + generator.choose([0, 1e6]))
    return model
