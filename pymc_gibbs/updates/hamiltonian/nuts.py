"""The NUTS update of any set of continuous variables."""

from collections.abc import Sequence

import numpy as np

from pymc_gibbs import config
from pymc_gibbs.codegen.builder import BufferRef, TapeBuilder
from pymc_gibbs.codegen.history import History
from pymc_gibbs.codegen.scopes import ScopeKind
from pymc_gibbs.ir.autodiff import NotDifferentiableError, compute_gradients
from pymc_gibbs.ir.calls import Workspace
from pymc_gibbs.ir.expr import Expr, StateVariable, concat
from pymc_gibbs.ir.traversal import create_substitution
from pymc_gibbs.kernels import arrays, elementwise, nuts
from pymc_gibbs.kernels.interpreter import POLL, PythonCallback, Rng, Routine
from pymc_gibbs.model.factor_graph import FactorGraph
from pymc_gibbs.updates.base import Move, NotApplicableError, Update, UpdateKind, describe_invalid_conditional
from pymc_gibbs.updates.hamiltonian.adaptation import adapt_to_history
from pymc_gibbs.updates.hamiltonian.coordinates import Coordinates
from pymc_gibbs.updates.joint import compute_joint_density

_ADAPT = PythonCallback(adapt_to_history, "adapt_to_history")


def build_nuts_update(graph: FactorGraph, variables: Sequence[StateVariable], reason: str) -> Update:
    """Build a NUTS transition of `variables` under their joint conditional density, with latent labels summed out.

    The density is evaluated from sufficient statistics and distinct rows, in the coordinates of `Coordinates`. The
    move reads the settings "target_accept" and "max_treedepth" of its builder, and declares `kernels.nuts.STATISTICS`.

    Parameters
    ----------
    graph : FactorGraph
    variables : sequence of StateVariable
        Continuous variables.
    reason : str
        Why the update is needed, for the plan.

    Returns
    -------
    Update

    Raises
    ------
    NotApplicableError
        If the density has no gradient.
    """
    joint = compute_joint_density(graph, variables)
    coordinates = Coordinates(graph, variables)
    target = create_substitution(coordinates.values)(joint.marginal) + coordinates.log_jacobian
    positions = list(coordinates.forward)
    try:
        gradients = compute_gradients(target, positions)
    except NotDifferentiableError as error:
        raise NotApplicableError(str(error)) from None
    gradient = concat(*gradients, sizes=[position.size for position in positions])
    is_self_contained = joint.marginal.variables <= set(variables)

    def emit(builder: TapeBuilder) -> None:
        failure_message = describe_invalid_conditional(variables)
        transition = _Transition(builder, coordinates, is_self_contained)
        builder.assign(coordinates.forward, failure_message)
        builder.emit_loop([target, gradient], positions, transition.emit_kernel)
        builder.invalidate_cache([coordinates.gradient])
        builder.assign(coordinates.values, failure_message)
        transition.emit_adaptation()

    size = coordinates.gradient.size
    text = f"NUTS in {size:,} dimension{'s' * (size > 1)}"
    text += ", partially non-centered" * bool(coordinates.effects)
    return Update(
        tuple(variables),
        UpdateKind.HAMILTONIAN,
        text + joint.description,
        (Move(emit, joint.log_density),),
        reason,
        marginalized_labels=joint.labels,
        sweeps=config.NUTS_SWEEP_COUNT,
    )


class _Transition:
    """The buffers of one NUTS move on a tape, and the calls that use them."""

    def __init__(self, builder: TapeBuilder, coordinates: Coordinates, is_self_contained: bool) -> None:
        self._builder, self._coordinates, self._is_self_contained = builder, coordinates, is_self_contained
        self._position = builder.allocate_contiguous(list(coordinates.forward))
        size = self._position.size
        max_rank = min(size, config.MAX_METRIC_RANK, config.MAX_HISTORY_SIZE // size)
        self._state = builder.allocate_adapted(nuts.STATE_SIZE)
        self._metric = [builder.allocate_adapted(length) for length in (size, max_rank * size, max_rank)]

    def emit_kernel(self, body: Routine, density: BufferRef, gradient: BufferRef) -> None:
        builder, size = self._builder, self._position.size
        if gradient.size < size:  # all its elements are equal
            gradient, value = builder.tape.allocate(size), gradient
            body.append_call(arrays.copy, gradient, value)
        with builder.open_scope(ScopeKind.COLD_CONDITIONAL) as poll:
            builder.emit_call(POLL, cost=0.0)
        settings = np.zeros(nuts.SETTINGS_SIZE)
        settings[nuts.TARGET_ACCEPT] = builder.settings.get("target_accept", config.TARGET_ACCEPT)
        settings[nuts.MAX_TREEDEPTH] = max_treedepth = builder.settings.get("max_treedepth", config.MAX_TREEDEPTH)
        settings[nuts.STEP_COST] = body.cost + config.LEAPFROG_COST + nuts.run_nuts_transition.cost * size
        settings[nuts.EXPECTED_COST] = settings[nuts.STEP_COST] * (3 + 1.5 * size**0.25)  # for an ideal metric
        settings[nuts.POLL_COST], settings[nuts.IS_SELF_CONTAINED] = config.POLL_COST, self._is_self_contained
        builder.emit_call(
            nuts.run_nuts_transition,
            Rng,
            self._position,
            density,
            gradient,
            body,
            poll.routine,
            *self._metric,
            self._state,
            settings,
            builder.tuning,
            builder.declare_statistics(nuts.STATISTICS),
            builder.cost_correction,
            builder.divergence_count,
            builder.get_storage(self._coordinates.gradient),
            builder.tape.allocate(nuts.get_cache_size(size)),
            Workspace(nuts.get_scratch_size(size, int(max_treedepth))),
            cost=settings[nuts.EXPECTED_COST],
        )

    def emit_adaptation(self) -> None:
        """Record the draw during tuning, and call `adapt_to_history` whenever a fit is due."""
        builder, coordinates = self._builder, self._coordinates
        columns: list[Expr] = [*coordinates.forward, coordinates.gradient, *coordinates.effects, *coordinates.scores]
        row = concat(*columns, sizes=[column.size for column in columns])
        row_count = np.clip(config.MAX_HISTORY_SIZE // row.size, config.MIN_FIT_ROW_COUNT, config.MAX_FIT_ROW_COUNT)
        history = History.allocate(builder, int(row_count), row.size)
        surrogate = [builder.get_storage(x) for x in (coordinates.precisions, coordinates.slopes)]
        builder.adapted += surrogate
        with builder.emit_branch(builder.tuning, probability=0):
            history.emit_append(builder, row)
            is_due = builder.tape.allocate(1)
            next_fit, iteration = (self._state.get_slice(k, 1) for k in (nuts.NEXT_FIT, nuts.ITERATION_COUNT))
            builder.emit_call(elementwise.less_equal, is_due, next_fit, iteration)
            with builder.emit_branch(is_due, probability=0):
                buffers = history.rows, history.row_count, self._state, *self._metric, *surrogate
                builder.emit_call(_ADAPT, *buffers, coordinates.effect_indices, cost=0.0)
        builder.invalidate_cache([coordinates.precisions, coordinates.slopes])
