"""The step methods for `pm.sample`."""

import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from pymc import modelcontext
from pymc.blocking import PointType, StatsType
from pymc.step_methods.compound import BlockedStep, CompoundStep, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import RandomGenerator, get_random_generator

from pymc_gibbs.errors import InvalidModelError, NotConjugateError, VerificationError
from pymc_gibbs.frontend.lowering import Lowering
from pymc_gibbs.frontend.pymc_model import Point, create_default_step, get_free_name
from pymc_gibbs.ir.expr import StateVariable
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.plan import Plan
from pymc_gibbs.planner import schedule as planning
from pymc_gibbs.planner.schedule import Schedule
from pymc_gibbs.runtime.chain import DEFAULT_TUNE, Chain
from pymc_gibbs.runtime.compilation import StageSpec, compile_schedules
from pymc_gibbs.runtime.feasibility import repair_point
from pymc_gibbs.runtime.guard import DensityGuard, Mismatch
from pymc_gibbs.runtime.keywords import collect_nuts_settings
from pymc_gibbs.updates.base import Update
from pymc_gibbs.updates.conjugate import build_conjugate_update
from pymc_gibbs.updates.custom import build_custom_update
from pymc_gibbs.updates.wishart import build_wishart_update

_log = logging.getLogger("pymc").getChild("gibbs")
_PILOT_COST = 20e6  # nanoseconds, by the cost model
_MIN_PILOT_DRAWS, _MAX_PILOT_DRAWS = 2, 50


@dataclass_state
class GibbsState(StepMethodState):
    tune: bool
    started: bool
    adaptation: np.ndarray


class CompiledStep(BlockedStep):
    """A `BlockedStep` that runs a schedule of updates in compiled code. A subclass defines the schedule.

    Parameters
    ----------
    vars : list of variables or names
        Free variables of the model.
    model : Model, optional
    rng : seed or Generator, optional
        For use outside `pm.sample`, which gives each chain its own.

    Raises
    ------
    NotConjugateError
        If the step has no exact draw for one of `vars`.
    """

    _state_class = GibbsState
    stats_dtypes_shapes: dict[str, Any]
    nuts_settings: Mapping[str, float] = {}

    def __new__(cls, *args: Any, **kwargs: Any) -> CompiledStep:
        # `BlockedStep.__new__` would split the step, and treat `vars=None` as a variable.
        step = object.__new__(cls)
        step.stats_dtypes, step.stats_dtypes_shapes = [{}], {}
        return step

    def __init__(self, vars: Any, *, model: Any = None, rng: RandomGenerator = None) -> None:
        self._initialize(vars, 1, model, rng)

    def _initialize(self, vars: Any, sweeps: int | None, model: Any, rng: RandomGenerator) -> None:
        self.model = modelcontext(model).root
        self._names = None if vars is None else _get_free_names(vars, self.model)
        self.requested_sweeps, self._rng, self._tune = sweeps, get_random_generator(rng), True
        self._unassigned_reasons: dict[str, str] = {}
        self._tune_count = DEFAULT_TUNE
        self._build_plan()
        if "diverging" in self._compiled.statistics:  # PyMC reads this once, so a later plan cannot change it
            self.stats_dtypes, self.stats_dtypes_shapes = [{"diverging": bool}], {"diverging": (bool, [])}

    def find_schedule(self, lowering: Lowering) -> Schedule:
        """Return this step's schedule for the lowered model."""
        if self._names is None:
            raise TypeError(f"{type(self).__name__} needs the variables to sample.")
        return planning.build_conjugate_schedule(lowering.graph, self._names, self._build_updates)

    def _build_updates(self, graph: FactorGraph, variables: list[StateVariable]) -> list[Update]:
        raise NotImplementedError

    def _build_plan(self) -> None:
        lowering = Lowering(self.model)
        schedule = self.find_schedule(lowering)
        self._names = self._names or list(schedule.owned)
        self.vars = [self.model.rvs_to_values[self.model[name]] for name in self._names]
        self._data_snapshot, self._term_count = lowering.snapshot_data(), self._count_terms()
        self._compiled = compile_schedules(
            [StageSpec(schedule, self.requested_sweeps, self.nuts_settings)],
            index_checks=lowering.translate.index_checks,
        )
        self._compiled.tape.load_kernels()
        # A later plan is for the same variables, so it has no reasons for the others.
        self._unassigned_reasons |= schedule.unassigned_reasons
        schedule = replace(schedule, unassigned_reasons=self._unassigned_reasons)
        self._plan = Plan.from_schedule(
            schedule, [rv.name for rv in self.model.free_RVs], self._compiled.stages[0].sweeps.count
        )
        self._chain: Chain | None = None
        self.started = False
        self.fallback: CompoundStep | None = None  # PyMC's own steps, if the plan failed the guard
        self._guard: DensityGuard | None = DensityGuard(lowering, [schedule])
        self._draws_until_check = -1
        mismatch = self._guard.check_dispersed_points() or self._guard.check_draws(self._run_pilot(lowering))
        if mismatch:
            self.reject_plan(mismatch)
            _log.warning(f"PyMC's own steps sample {self._names}, since {mismatch}.")

    def _run_pilot(self, lowering: Lowering) -> list[Point]:
        """Return the last point of a short chain, so that the guard checks a draw before sampling starts."""
        chain = Chain(self._compiled, np.random.default_rng(0))
        chain.set_tuning(True)
        draw_count = np.clip(_PILOT_COST / self._compiled.advance.cost, _MIN_PILOT_DRAWS, _MAX_PILOT_DRAWS)
        with suppress(InvalidModelError):  # `pm.sample` may get better initial values, and reports the error if not
            chain.start(lowering.initial_point)
            chain.advance(int(draw_count))
            return list(filter(None, [chain.get_point()]))
        return []

    def reject_plan(self, mismatch: Mismatch) -> None:
        """Stop using a plan whose density disagrees with PyMC's."""
        raise NotConjugateError(f"No exact draw: {mismatch}.")

    def _count_terms(self) -> int:
        return len(self.model.basic_RVs) + len(self.model.potentials)

    def _refresh_plan(self) -> None:
        """Plan again if the data, which the tape holds as constants, or the model's terms have changed."""
        if self._data_snapshot.has_changed() or self._term_count != self._count_terms():
            self._build_plan()

    @property
    def plan(self) -> Plan:
        self._refresh_plan()
        return self._plan

    @property
    def chain(self) -> Chain:
        if self._chain is None:
            self._chain = Chain(self._compiled, self._rng, self._tune_count)
            self._chain.set_tuning(self._tune)
        return self._chain

    @property
    def rng(self) -> np.random.Generator:
        return self._rng

    @rng.setter
    def rng(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self.chain.interpreter.set_generator(rng)

    @property
    def tune(self) -> bool:
        return self._tune

    @tune.setter
    def tune(self, tune: bool) -> None:
        self._tune = tune
        self.chain.set_tuning(tune)

    @property
    def adaptation(self) -> np.ndarray:
        return self.chain.adaptation

    @adaptation.setter
    def adaptation(self, values: np.ndarray) -> None:
        if values.size == self.chain.adaptation.size:  # a state from before `pm.set_data` may belong to another plan
            self.chain.adaptation = values

    def setup_chain(self, rng: RandomGenerator, tune: int, draws: int) -> None:
        self._refresh_plan()
        self._rng, self._tune = get_random_generator(rng, copy=False), tune > 0
        self._chain, self.started, self._tune_count, self._draws_until_check = None, False, tune, tune + draws
        if self.fallback is not None:
            self.fallback.setup_chain(self._rng, tune, draws)

    def stop_tuning(self) -> None:
        self.tune = False
        if self.fallback is not None:
            self.fallback.stop_tuning()

    def step(self, point: PointType) -> tuple[PointType, StatsType]:
        if self.fallback is not None:
            return self.fallback.step(point)[0], [dict.fromkeys(self.stats_dtypes_shapes, False)]
        chain = self._chain or self.chain
        if self.started:
            chain.set_point(point)
        else:
            try:
                chain.start(point)
            except InvalidModelError:  # `pm.sample` neither disperses nor checks the point that it gives a step
                chain.start(repair_point(Lowering(self.model).graph, self._names or (), point, self._rng))
            self.started = True
        chain.advance()
        point = {**point, **chain.get_changed_values()}
        self._draws_until_check -= 1
        if not self._draws_until_check:
            self._check_last_draw(point)
        return point, [{name: chain.get_statistic(name) > 0 for name in self.stats_dtypes_shapes}]

    def _check_last_draw(self, point: Point) -> None:
        """Check the last draw of the first chain that this step finishes."""
        if self._guard is not None and (mismatch := self._guard.check_draws([point])):
            self.reject_plan(mismatch)
            raise VerificationError(f"The draws are discarded, since {mismatch}. This step now uses PyMC's own steps.")
        self._guard = None

    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {}

    def __getstate__(self) -> dict[str, Any]:
        """Omit the chain, which holds addresses. The tape is kept, so that a worker does not plan again."""
        return self.__dict__ | {"_chain": None, "started": False}


def _get_free_names(vars: Any, model: Any) -> list[str]:
    variables = vars if isinstance(vars, Collection) and not isinstance(vars, str) else [vars]
    if not variables:
        raise ValueError("No free random variables to sample.")
    return list(dict.fromkeys(get_free_name(var, model) for var in variables))


class Gibbs(CompiledStep):
    """Selects the best update for each variable: exact where possible, blocked and collapsed where that mixes faster.

    Parameters
    ----------
    vars : list of variables or names, optional
        The variables to sample. By default, those that this step samples well; PyMC assigns the others.
    sweeps : int, optional
        The number of sweeps for each draw. By default warm-up chooses it, without timing, so seeds repeat.
    target_accept, max_treedepth : optional
        As in `pm.NUTS`, for the plan's NUTS update if it has one.
    model : Model, optional
    rng : seed or Generator, optional
        For use outside `pm.sample`, which gives each chain its own.

    Raises
    ------
    NotConjugateError
        If one of `vars` has no update, or by default if no variable has one. The message gives the reasons.
    """

    name = "gibbs"

    def __init__(
        self,
        vars: Any = None,
        *,
        sweeps: int | None = None,
        target_accept: float | None = None,
        max_treedepth: int | None = None,
        model: Any = None,
        rng: RandomGenerator = None,
    ) -> None:
        if sweeps is not None and not (isinstance(sweeps, int | np.integer) and sweeps > 0):
            raise ValueError(f"sweeps must be a positive integer, not {sweeps!r}.")
        self.nuts_settings = collect_nuts_settings({"target_accept": target_accept, "max_treedepth": max_treedepth})
        self._initialize(vars, sweeps and int(sweeps), model, rng)

    def find_schedule(self, lowering: Lowering) -> Schedule:
        schedule = planning.build_schedule(lowering.graph, self._names)
        if not schedule.owned:
            reasons = "".join(f"\n- `{name}`: {reason}" for name, reason in schedule.unassigned_reasons.items())
            raise NotConjugateError(f"Gibbs samples no variable of this model well; use plain `pm.sample`.{reasons}")
        return schedule

    def reject_plan(self, mismatch: Mismatch) -> None:
        """Hand this step's variables to PyMC's own steps."""
        self.fallback = create_default_step(self.model, self.vars)
        self._plan = Plan.from_reasons(
            [rv.name for rv in self.model.free_RVs],
            self._unassigned_reasons | dict.fromkeys(self._names or (), str(mismatch)),
        )


class BetaBinomialGibbs(CompiledStep):
    """Draws a probability from Beta(α + Σy, β + Σ(n − y)), and a latent Binomial count given its probability.

    The prior is Beta or Uniform. The children are Bernoulli, Binomial, NegativeBinomial or Geometric.
    """

    name = "beta_binomial_gibbs"

    def _build_updates(self, graph: FactorGraph, variables: list[StateVariable]) -> list[Update]:
        return [
            planning.build_discrete_update(graph, u) if u.discrete else build_conjugate_update(graph, u, ["Beta"])
            for u in variables
        ]


class GaussianGibbs(CompiledStep):
    """Draws variables that are jointly Gaussian given the others from Normal(Q⁻¹b, Q⁻¹).

    Auxiliary draws make logit, probit, heavy-tailed and censored children Gaussian.

    Parameters
    ----------
    vars : list of variables or names
    elementwise : bool
        Whether to draw one coordinate at a time.
    model : Model, optional
    rng : seed or Generator, optional
    """

    name = "gaussian_gibbs"

    def __init__(self, vars: Any, *, elementwise: bool = False, model: Any = None, rng: RandomGenerator = None) -> None:
        self._elementwise = elementwise
        super().__init__(vars, model=model, rng=rng)

    def _build_updates(self, graph: FactorGraph, variables: list[StateVariable]) -> list[Update]:
        return planning.build_gaussian_updates(graph, variables, self._elementwise)


class GammaGibbs(CompiledStep):
    """Draws a rate or a precision from its Gamma conditional, and a scale or a variance from its InverseGamma one."""

    name = "gamma_gibbs"

    def _build_updates(self, graph: FactorGraph, variables: list[StateVariable]) -> list[Update]:
        return [build_conjugate_update(graph, variable, ["Gamma"]) for variable in variables]


class DirichletGibbs(CompiledStep):
    """Draws weights from Dirichlet(α + counts), and stick-breaking weights through the Beta of each stick."""

    name = "dirichlet_gibbs"

    def _build_updates(self, graph: FactorGraph, variables: list[StateVariable]) -> list[Update]:
        return [build_conjugate_update(graph, variable, ["Dirichlet", "Beta"]) for variable in variables]


class WishartGibbs(CompiledStep):
    """Draws the precision matrix of MvNormal children from Wishart(ν + n, (V⁻¹ + Σ r rᵀ)⁻¹)."""

    name = "wishart_gibbs"

    def _build_updates(self, graph: FactorGraph, variables: list[StateVariable]) -> list[Update]:
        return [build_wishart_update(graph, variable) for variable in variables]


class DiscreteGibbs(CompiledStep):
    """Draws each element of a discrete variable from the probabilities of all its values."""

    name = "discrete_gibbs"

    def _build_updates(self, graph: FactorGraph, variables: list[StateVariable]) -> list[Update]:
        return [planning.build_discrete_update(graph, variable) for variable in variables]


class CustomGibbs(CompiledStep):
    """Draws a variable from a full conditional that you derived. `verify` checks it against the model.

    Parameters
    ----------
    var : variable or name
    conditional : distribution
        A PyMC `.dist()` of the model's other variables, which are evaluated at their current values.
    model : Model, optional
    rng : seed or Generator, optional
    """

    name = "custom_gibbs"

    def __init__(self, var: Any, conditional: Any, *, model: Any = None, rng: RandomGenerator = None) -> None:
        self._conditional = conditional
        super().__init__([var], model=model, rng=rng)

    def find_schedule(self, lowering: Lowering) -> Schedule:
        (name,) = self._names or []
        return Schedule(lowering.graph, (name,), (build_custom_update(lowering, name, self._conditional),))
