"""Evaluates a model's graphs as PyMC does, and estimates their rounding error.

PyTensor's `stabilize` rewrites are applied to the graphs, and each Op's Python implementation then evaluates
them, so nothing is compiled. The rounding error is measured by evaluating again with every intermediate result
perturbed in its last bits.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from pymc.logprob.basic import transformed_conditional_logp
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.graph import Apply, Constant, FunctionGraph, Variable, graph_inputs
from pytensor.graph.basic import NominalVariable
from pytensor.graph.traversal import toposort
from pytensor.tensor import as_tensor
from pytensor.tensor.elemwise import Elemwise

from pymc_gibbs.frontend.callbacks import PERFORM_LOCK
from pymc_gibbs.frontend.matrix_rules import MATRIX_RULES
from pymc_gibbs.frontend.op_rules import get_op_name
from pymc_gibbs.frontend.subgraphs import detach_wide_subgraphs, substitute_values, substitute_variables

type Point = Mapping[str, np.ndarray]
type Perturbation = Callable[[Any], Any]  # from a shape to factors between -1 and 1

_PERTURBATION_ULPS = 4
_RANDOM_RUN_COUNT = 2
_MIN_DETACHED_MODEL_SIZE = 128  # random variables
_STRUCTURE_DEPTH = 3
_EXACT_OPS = {
    *("Switch", "Second", "Identity", "Abs", "Neg", "Sign", "Maximum", "Minimum", "Clip"),
    *("Floor", "Ceil", "Trunc", "IntDiv", "RoundHalfToEven", "RoundHalfAwayFromZero"),
}
_REDUCTIONS = {"Sum", "Prod", "Dot", "CumOp", *MATRIX_RULES}
_EXACT_ON_INTEGERS = {"Add", "Sub", "Mul", "TrueDiv", "Sqr", "Pow", "Mod", "Cast", *_REDUCTIONS}
_VARIADIC = {"Add": np.add, "Mul": np.multiply}  # whose Python code takes at most 31 operands
# The Python code of these Ops takes one element at a time.
_VECTORIZED: dict[str, Callable[..., Any]] = {
    "Softplus": lambda x: np.logaddexp(0, x),
    "Log1mexp": lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    "Second": lambda x, y: np.broadcast_arrays(x, y)[1],
    "Clip": lambda x, lower, upper: np.where(x < lower, lower, np.where(x > upper, upper, x)),
}
# PyTensor's rewrites give PyMC's densities their stable forms.
_REWRITE_MODE = Mode("py", "stabilize").including("local_check_parameter_to_ninf_switch")


@dataclass(frozen=True)
class RoundingError:
    """The sensitivity of one output to perturbations in the last bits of intermediate results.

    Attributes
    ----------
    magnitude : ndarray
        The largest absolute change of each element.
    is_unstable : bool
        Whether an intermediate result changed between finite, infinite and NaN, as `log(1 - p)` does where `p` has
        rounded to 1. A non-finite output then gives no information about the exact value.
    """

    magnitude: np.ndarray
    is_unstable: bool


@dataclass(frozen=True)
class _Instruction:
    """A node without its graph. `inputs` and `outputs` index the list of values."""

    op: Any
    input_types: Sequence[Any]
    output_types: Sequence[Any]
    inputs: Sequence[int]
    outputs: Sequence[int]
    released: list[int]  # the values that no later instruction reads


class ReferenceGraph:
    """Evaluates PyTensor graphs with PyMC's rewrites and each Op's Python implementation.

    Parameters
    ----------
    model : pymc.Model
        The model whose value variables are the inputs.
    outputs : sequence of Variable
        Graphs of those value variables.
    """

    def __init__(self, model: Any, outputs: Sequence[Variable]) -> None:
        shared = [x for x in graph_inputs(outputs) if isinstance(x, SharedVariable)]
        self._inputs = [(value.name, value.type.dtype) for value in model.value_vars]
        self._initial_values: list[Any] = [None] * len(self._inputs) + [x.get_value(borrow=True) for x in shared]
        self._instructions: list[_Instruction] = []
        indices = {x: index for index, x in enumerate([*model.value_vars, *shared])}
        detached, wide = detach_wide_subgraphs(outputs)  # which are evaluated as written
        indices |= zip(wide, self._add_graph(dict(indices), list(wide.values())), strict=True)
        inputs = [x for x in graph_inputs(detached) if x in indices]
        graph = FunctionGraph(inputs, detached, clone=True)
        _REWRITE_MODE.optimizer.rewrite(graph)
        self._outputs = self._add_graph(dict(zip(graph.inputs, map(indices.get, inputs), strict=True)), graph.outputs)
        last_readers = {index: instruction for instruction in self._instructions for index in instruction.inputs}
        for index in last_readers.keys() - set(self._outputs):
            last_readers[index].released.append(index)

    @classmethod
    def from_terms(cls, model: Any, densities: Iterable[Variable], recorded: Sequence[Variable]) -> ReferenceGraph:
        """Create a graph whose outputs are the sum of each log density, and then each recorded value."""
        sums = [as_tensor(density, allow_xtensor_conversion=True).sum() for density in densities]
        values = substitute_values(model, recorded)
        return cls(model, [*sums, *(as_tensor(x, allow_xtensor_conversion=True) for x in values)])

    def _allocate(self, value: Any = None) -> int:
        self._initial_values.append(value)
        return len(self._initial_values) - 1

    def _add_graph(self, indices: dict[Variable, Any], outputs: Sequence[Variable]) -> list[int]:
        """Append the nodes from the keys of `indices` to `outputs`, with inner graphs inlined. Return their indices."""

        def get_index(variable: Variable) -> int:
            if variable not in indices and isinstance(variable, Constant) and not isinstance(variable, NominalVariable):
                indices[variable] = self._allocate(variable.data)
            return indices[variable]

        for node in toposort(outputs):
            arguments = list(map(get_index, node.inputs))
            if isinstance(node.op, OpFromGraph):
                inner = node.op.fgraph
                results = self._add_graph(dict(zip(inner.inputs, arguments, strict=True)), inner.outputs)
            else:
                results = [self._allocate() for _ in node.outputs]
                input_types, output_types = [x.type for x in node.inputs], [x.type for x in node.outputs]
                self._instructions.append(_Instruction(node.op, input_types, output_types, arguments, results, []))
            indices.update(zip(node.outputs, results, strict=True))
        return list(map(get_index, outputs))

    @cached_property
    def _nodes(self) -> list[Apply]:
        nodes = [
            Apply(instruction.op, [x() for x in instruction.input_types], [x() for x in instruction.output_types])
            for instruction in self._instructions
        ]
        for node in nodes:
            node.op.prepare_node(node, None, None, "py")
        return nodes

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_nodes"}

    def evaluate(self, point: Point) -> list[Any]:
        """Return each output's value, or None where one of its ancestors raised an exception."""
        return self._run_instructions(point, None)[0]

    def estimate_rounding_errors(self, point: Point) -> list[RoundingError]:
        """Return the rounding error of each output. It costs five evaluations."""
        rng = np.random.default_rng(0)
        perturbations: list[Perturbation] = [lambda shape: -1.0, lambda shape: 1.0]
        perturbations += [lambda shape: rng.uniform(-1, 1, shape)] * _RANDOM_RUN_COUNT
        values, signatures = self._run_instructions(point, None, with_signatures=True)
        runs = [self._run_instructions(point, perturbation, with_signatures=True) for perturbation in perturbations]
        errors = []
        for index, value in enumerate(values):
            magnitude = np.max([_compute_distance(value, run[0][index]) for run in runs], axis=0)
            errors.append(RoundingError(magnitude, any(run[1][index] != signatures[index] for run in runs)))
        return errors

    def _run_instructions(
        self, point: Point, perturbation: Perturbation | None, with_signatures: bool = False
    ) -> tuple[list[Any], list[int]]:
        """Return the outputs, and for each a hash of how many finite and NaN elements its ancestors have."""
        values, signatures, failed = list(self._initial_values), [0] * len(self._initial_values), set[int]()
        with PERFORM_LOCK, np.errstate(all="ignore"):
            for index, (name, dtype) in enumerate(self._inputs):
                values[index] = np.asarray(point[name], dtype)
                if perturbation and "float" in dtype:
                    values[index] = _scale_last_bits(values[index], perturbation)
            for instruction, node in zip(self._instructions, self._nodes, strict=True):
                inputs = [values[index] for index in instruction.inputs]
                can_run = get_op_name(node.op) == "IfElse" or failed.isdisjoint(instruction.inputs)
                results = _evaluate_node(node, inputs, perturbation) if can_run else [None] * len(node.outputs)
                for index, result in zip(instruction.outputs, results, strict=True):
                    values[index] = result
                    if result is None:
                        failed.add(index)
                    if with_signatures:
                        signatures[index] = hash((_count_classes(result), *(signatures[k] for k in instruction.inputs)))
                for index in instruction.released:
                    values[index] = None
        return [values[index] for index in self._outputs], [signatures[index] for index in self._outputs]


def build_log_densities(model: Any, terms: Sequence[Variable]) -> dict[str, Variable]:
    """Return PyMC's log density of each variable or Potential by its name, without Jacobians.

    A term is omitted if PyMC fails to build its density, as it does for some batches of precision matrices.
    """
    # The observed and the missing part of a variable have one density, which PyMC derives from both.
    siblings = {x for term in terms for x in (term.owner.outputs if term.owner is not None else [term])}
    required = [x for x in (*model.basic_RVs, *model.potentials) if x in siblings]
    try:
        densities = dict(zip(required, _build_log_densities(model, required), strict=True))
    except ValueError, NotImplementedError:
        if len(terms) == 1:
            return {}
        return {name: density for term in terms for name, density in build_log_densities(model, [term]).items()}
    for term in terms:
        if term.owner is not None and get_op_name(term.owner.op) == "PartialObservedRV":
            observed, missing = term.owner.outputs[:2]
            if missing in densities:  # the lowering assigns the joint density to the observed part
                densities[observed] = densities[observed].sum() + densities.pop(missing).sum()
    return {str(term.name): densities[term] for term in terms if term in densities}


def _build_log_densities(model: Any, terms: Sequence[Variable]) -> list[Variable]:
    """`model.logp` derives the density of every variable, in quadratic time, so the terms are detached first."""
    if len(model.rvs_to_values) < _MIN_DETACHED_MODEL_SIZE:
        return model.logp(terms, jacobian=False, sum=False)
    rvs, potentials = [x for x in terms if x in model.rvs_to_values], [x for x in terms if x not in model.rvs_to_values]
    nodes = list(dict.fromkeys(rv.owner for rv in rvs))
    inputs, wide = detach_wide_subgraphs(substitute_values(model, [x for node in nodes for x in node.inputs]))
    remaining = iter(inputs)
    clones = {node: node.clone_with_new_inputs([next(remaining) for _ in node.inputs], strict=False) for node in nodes}
    originals = {clones[rv.owner].outputs[rv.index]: rv for rv in rvs}
    densities = transformed_conditional_logp(
        list(originals),
        rvs_to_values={clone: model.rvs_to_values[rv] for clone, rv in originals.items()},
        rvs_to_transforms={clone: model.rvs_to_transforms[rv] for clone, rv in originals.items()},
        jacobian=False,
    )
    graphs = [*substitute_variables(densities, wide.get), *substitute_values(model, potentials)]
    by_term = dict(zip([*rvs, *potentials], graphs, strict=True))
    return [by_term[x] for x in terms]


def select_representatives(variables: Sequence[Variable], max_count: int) -> list[Variable]:
    """Return about `max_count` of `variables` at most, evenly spaced within each group that has the same Ops."""
    if len(variables) <= max_count:
        return list(variables)
    groups: dict[Any, list[Variable]] = {}
    for variable in variables:
        groups.setdefault(_describe_structure(variable, _STRUCTURE_DEPTH), []).append(variable)
    count_per_group = max(1, max_count // len(groups))
    indices = (np.unique(np.linspace(len(group) - 1, 0, count_per_group).astype(int)) for group in groups.values())
    return [group[index] for group, selected in zip(groups.values(), indices, strict=True) for index in selected]


def _describe_structure(variable: Variable, depth: int) -> Any:
    """Return a hashable tree of the Op types of `variable` and its ancestors, up to `depth`."""
    if variable.owner is None or not depth:
        return None
    op = variable.owner.op
    return type(getattr(op, "scalar_op", op)), *(_describe_structure(x, depth - 1) for x in variable.owner.inputs)


def _evaluate_node(node: Apply, inputs: list[Any], perturbation: Perturbation | None) -> list[Any]:
    name = get_op_name(node.op.scalar_op if isinstance(node.op, Elemwise) else node.op)
    if name == "IfElse":  # it has no `perform`
        condition, *branches = inputs
        output_count = len(node.outputs)
        if condition is None:
            return [None] * output_count
        return branches[:output_count] if condition else branches[output_count:]
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    try:
        if name in _VARIADIC and isinstance(node.op, Elemwise):
            dtype = node.outputs[0].type.dtype
            storage[0][0] = np.asarray(reduce(_VARIADIC[name], (np.asarray(x, dtype) for x in inputs)))
        elif name in _VECTORIZED and isinstance(node.op, Elemwise):
            storage[0][0] = np.asarray(_VECTORIZED[name](*inputs), node.outputs[0].type.dtype)
        else:
            node.op.perform(node, inputs, storage)
    except Exception:  # an index out of range, a failed assertion or a user's own error: the point has no value
        return [None] * len(node.outputs)
    is_rounded = name not in _EXACT_OPS if isinstance(node.op, Elemwise) else name in _REDUCTIONS
    if perturbation and is_rounded and "float" in node.outputs[0].type.dtype:
        return [_perturb_result(name, cell[0], inputs, perturbation) for cell in storage]
    return [cell[0] for cell in storage]


def _scale_last_bits(x: np.ndarray, perturbation: Perturbation) -> np.ndarray:
    return np.asarray(x * (1 + _PERTURBATION_ULPS * float(np.finfo(x.dtype).eps) * perturbation(x.shape)), x.dtype)


def _perturb_result(name: str, result: np.ndarray, inputs: list[Any], perturbation: Perturbation) -> np.ndarray:
    """Perturb the elements that were rounded, and move those that overflowed or underflowed back into range."""
    operands = [] if name in _REDUCTIONS else inputs
    perturbed, limits = _scale_last_bits(result, perturbation), np.finfo(result.dtype)
    if operands and name not in ("Add", "Sub", "Mod", "Log", "Log1p", "GammaLn"):
        is_regular = np.all(np.broadcast_arrays(*(np.isfinite(x) & (x != 0) for x in operands)), axis=0)
        min_magnitude = limits.tiny * (2 + perturbation(result.shape))  # so that two underflowed values can differ
        in_range = np.copysign(np.clip(abs(perturbed), min_magnitude, limits.max), perturbed)
        perturbed = np.where(is_regular, in_range, perturbed)
    if name in _EXACT_ON_INTEGERS:
        is_integer = [(x == np.floor(x)) & (abs(x) < 1 / limits.eps) for x in (result, *(1.0 * x for x in operands))]
        perturbed = np.where(np.all(np.broadcast_arrays(*is_integer), axis=0), result, perturbed)
    return np.asarray(perturbed, result.dtype)


def _count_classes(value: Any) -> tuple[int, int]:
    if not (isinstance(value, np.ndarray) and value.dtype.kind == "f"):
        return value is None, 0
    return int(np.isfinite(value).sum()), int(np.isnan(value).sum())


def _compute_distance(value: Any, perturbed: Any) -> np.ndarray:
    """Return the absolute difference: 0 between equal values or two NaNs, and inf where only one is finite."""
    if value is None or np.shape(value) != np.shape(perturbed) or perturbed is None:
        return np.full(np.shape(value), np.inf)
    left, right = np.asarray(value, float), np.asarray(perturbed, float)
    with np.errstate(all="ignore"):
        is_same = (left == right) | (np.isnan(left) & np.isnan(right))
        return np.where(is_same, 0.0, np.nan_to_num(abs(left - right), nan=np.inf, posinf=np.inf))
