"""Translates a PyTensor graph into tensors of expressions, Op by Op, and folds its constants."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Variable, rewrite_graph
from pytensor.graph import Constant as GraphConstant
from pytensor.graph.basic import NominalVariable
from pytensor.scalar import ScalarOp
from pytensor.tensor.exceptions import ShapeError
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type_other import slicetype

from pymc_gibbs import config
from pymc_gibbs.frontend import callbacks, scalar_ops, tensor
from pymc_gibbs.frontend.distances import match_squared_distances, translate_squared_distances
from pymc_gibbs.frontend.op_rules import EXACT_TENSOR_RULES, TENSOR_RULES, build_index, get_op_name, translate_scalar_op
from pymc_gibbs.frontend.stable_folding import fold_stably, is_log_of_saturating_op, translate_log_sum_exp
from pymc_gibbs.frontend.tensor import Constant, IndexCheck, Tensor, UnsupportedError
from pymc_gibbs.frontend.triangles import find_cholesky_factor
from pymc_gibbs.ir import functions
from pymc_gibbs.ir.expr import ZERO, add, switch
from pymc_gibbs.ir.linear import reduce_sum
from pymc_gibbs.ir.properties import is_integer
from pymc_gibbs.ir.traversal import postorder
from pymc_gibbs.model.factor_graph import Shape

_IDENTITY_OPS = {
    *("SpecifyShape", "SpecifyAssumptions", "ViewOp", "DeepCopyOp", "CpuContiguous", "Assert", "CheckAndRaise"),
    *("TensorFromScalar", "ScalarFromTensor", "XTensorFromTensor", "TensorFromXTensor", "Rename"),
    *("DisconnectedGrad", "ZeroGrad"),
}
_REARRANGING_OPS = {"DimShuffle", "Reshape", "Alloc", "ExtractDiag", "Repeat", "Split", "JoinDims", "SplitDims"}
_INDEXING_OPS = {"Subtensor", "AdvancedSubtensor"}


class Translator:
    """Called on a PyTensor variable, returns its `Tensor`, or raises `UnsupportedError`.

    Parameters
    ----------
    known : mapping from Variable to Tensor, optional
        The graph's inputs.
    draws : bool
        Whether an unnamed random variable is translated as a random draw.

    Attributes
    ----------
    known : dict
        The inputs, and the variables translated so far, except for large intermediate matrices.
    aliases : dict
        For each placeholder, the variable that it represents.
    index_checks : list of IndexCheck
        The run-time indices whose bounds do not prove them to be in range.
    data : dict
        For each shared variable, the value that was folded as a constant.
    """

    def __init__(self, known: Mapping[Variable, Tensor] | None = None, draws: bool = False) -> None:
        self.known: dict[Variable, Tensor] = dict(known or {})
        self.aliases: dict[Variable, Variable] = {}
        self.index_checks: list[IndexCheck] = []
        self.data: dict[SharedVariable, Any] = {}
        self._draws = draws
        self._exact: dict[Variable, Tensor] = dict(self.known)

    def __call__(self, variable: Variable) -> Tensor:
        if variable not in self.known:
            temporaries = []
            for x in postorder([variable], lambda y: (z for z in self._get_dependencies(y) if z not in self.known)):
                if x not in self.known:
                    self.known[x] = self._translate(x)
                    if x is not variable and x.owner and not x.name and _is_large_matrix(self.known[x]):
                        temporaries.append(x)
            for x in temporaries:
                del self.known[x]
        return self.known[variable]

    def _get_dependencies(self, variable: Variable) -> Sequence[Variable]:
        """Return the variables whose values `_translate` is certain to read, so that it need not recurse."""
        if variable in self.aliases:
            return [self.aliases[variable]]
        if variable.owner is None or isinstance(variable.owner.op, RNGConsumerOp):
            return []
        op, inputs = variable.owner.op, variable.owner.inputs
        name = get_op_name(getattr(op, "scalar_op", op))
        if name in ("Shape", "Shape_i", "Cholesky") or isinstance(variable.type, RandomType):
            return []
        if name == "IfElse" or name in _IDENTITY_OPS:
            return inputs[:1]
        if name == "Add" and (points := match_squared_distances(variable)) is not None:
            return points
        return [x for x in inputs[name == "Second" :] if x.type != slicetype]

    def translate_exactly(self, variable: Variable) -> Tensor:
        """Translate a value that a step function or the trace reads. A discrete one is rounded as in NumPy."""
        for x in postorder(
            filter(self._is_inexact, [variable]), lambda y: filter(self._is_inexact, self._get_dependencies(y))
        ):
            self._exact[x] = self._translate(x, exact=True)
        return self._exact.get(variable) or self(variable)

    def _is_inexact(self, variable: Variable) -> bool:
        """Return whether `variable` has no exact translation yet, and is discrete but not known to be an integer."""
        result = self(variable)
        if variable in self._exact or result.is_constant or not result.expr.discrete or is_integer(result.expr):
            return False
        return not is_log_of_saturating_op(variable)  # which needs its stable form

    def split_checks(self, log_density: Variable) -> tuple[Variable, list[tuple[Tensor, str]]]:
        """Return a log density without its outermost parameter checks, and each check's condition and message."""
        checks = []
        while log_density.owner is not None and isinstance(log_density.owner.op, CheckParameterValue):
            checks += [(condition, log_density.owner.op.msg) for condition in self._get_conditions(log_density.owner)]
            log_density = log_density.owner.inputs[0]
        return log_density, checks

    def _get_conditions(self, check: Apply) -> list[Tensor]:
        return [self(x) for condition in check.inputs[1:] for x in _split_conjunction(condition)]

    def create_placeholder(self, variable: Variable) -> Variable:
        """Return a variable with no owner that translates as `variable` does."""
        result = variable.type()
        self.aliases[result] = variable
        return result

    def lower_xtensor(self, variable: Variable) -> Variable:
        """Return `variable`, with an Op of `pytensor.xtensor` lowered to tensor Ops on placeholders."""
        node = variable.owner
        if (
            node is None
            or not type(node.op).__module__.startswith("pytensor.xtensor")
            or get_op_name(node.op) in _IDENTITY_OPS
        ):
            return variable
        return cast(
            Variable, rewrite_graph(self._isolate_node(variable).values, include=("lower_xtensor",), clone=False)
        )

    def _isolate_node(self, variable: Variable) -> Any:
        """Return `variable` as a function of placeholders. Constants and slices remain, since rewrites read them."""
        node = variable.owner
        inputs = []
        for x in node.inputs:
            isolate = self._isolate_node if x.type == slicetype else self.create_placeholder
            inputs.append(x if isinstance(x, GraphConstant) else isolate(x))
        return node.clone_with_new_inputs(inputs).outputs[node.outputs.index(variable)]

    def get_shape(self, variable: Variable) -> Shape:
        """Return the shape of `variable`, without translating it if possible."""
        if variable in self.known:
            return self.known[variable].shape
        if None not in variable.type.shape:
            return variable.type.shape
        if variable.owner is not None and isinstance(variable.owner.op, RNGConsumerOp):
            return self._infer_shape(variable)
        try:
            return self(variable).shape
        except UnsupportedError:
            return self._infer_shape(variable)

    def _infer_shape(self, variable: Variable) -> Shape:
        node = variable.owner
        shapes = [
            tuple(map(pt.constant, np.array(self.get_shape(x), "int64"))) if isinstance(x.type, pt.TensorType) else None
            for x in node.inputs
        ]
        try:
            lengths = node.op.infer_shape(node, shapes)[node.outputs.index(variable)]
        except AttributeError, NotImplementedError, ShapeError:
            raise UnsupportedError(f"the Op {node.op}") from None
        return tuple(int(self(pt.as_tensor(length)).array) for length in lengths)

    def _translate(self, variable: Variable, exact: bool = False) -> Tensor:
        translate = self.translate_exactly if exact else self
        if variable in self.aliases:
            return translate(self.aliases[variable])
        if isinstance(variable.type, RandomType):
            return Constant(None)
        if isinstance(variable, SharedVariable):
            self.data[variable] = variable.get_value()
            return Constant(self.data[variable])
        if isinstance(variable, GraphConstant) and not isinstance(variable, NominalVariable):
            return Constant(variable.data)
        if exact and (variable.owner is None or isinstance(variable.owner.op, RNGConsumerOp)):
            return self(variable)
        if variable.owner is None:
            raise UnsupportedError(f"`{variable}`, which is not of this model")
        if (plain := self.lower_xtensor(variable)) is not variable:
            return translate(plain)
        node, name = variable.owner, get_op_name(variable.owner.op)
        if isinstance(node.op, RNGConsumerOp) and not self._draws:
            raise UnsupportedError(f"the random variable `{variable}`, which is not of this model")
        if isinstance(node.op, CheckParameterValue):  # a failed check makes all of this term, and no other, -inf
            conditions, term = self._get_conditions(node), translate(node.inputs[0])
            penalty = add(*(reduce_sum(functions.require(x.expr), x.size) for x in conditions if x.size))
            return Tensor(functions.apply_check(term.expr, penalty), term.shape) if penalty is not ZERO else term
        if name in _IDENTITY_OPS:
            return translate(node.inputs[0])
        if name == "IfElse":
            return self._translate_ifelse(variable, translate)
        if name == "Cholesky" and (root := find_cholesky_factor(node.inputs[0])) is not None:
            root = pt.atleast_Nd(pt.as_tensor(root), n=variable.type.ndim)
            return self(root if getattr(node.op, "core_op", node.op).lower else root.mT)
        if name in ("Shape", "Shape_i"):
            return Constant(np.array(self.get_shape(node.inputs[0]), "int64")[getattr(node.op, "i", ...)])
        if get_op_name(getattr(node.op, "scalar_op", None)) == "Second":  # reads its first input for its shape alone
            shape = np.broadcast_shapes(self.get_shape(node.inputs[0]), self(node.inputs[1]).shape)
            return Tensor(translate(node.inputs[1]).broadcast_to(shape), shape)
        if (distances := translate_squared_distances(variable, self)) is not None:
            return distances
        exact = exact or _needs_exact_inputs(node)
        inputs = [self.translate_exactly(x) if exact else self(x) for x in node.inputs]
        if isinstance(node.op, RNGConsumerOp):
            return callbacks.create_callback(variable, inputs, self._infer_shape(variable))
        if name == "LogAddExp":  # its inner graph shifts the operands, as `logaddexp` does itself
            return tensor.apply_pointwise(lambda *args: functools.reduce(functions.logaddexp, args), *inputs)
        if isinstance(node.op, OpFromGraph):
            inner = Translator(dict(zip(node.op.fgraph.inputs, inputs, strict=True)))
            inner.index_checks, output = self.index_checks, node.op.fgraph.outputs[node.outputs.index(variable)]
            return inner.translate_exactly(output) if exact else inner(output)
        if name == "AllocEmpty":
            return Tensor(ZERO, [length.array for length in inputs])
        if all(x.is_constant for x in inputs):
            if (folded := fold_stably(variable, self)) is not None:
                return folded
            return Constant(callbacks.fold_constants(node, [x.array for x in inputs])[node.outputs.index(variable)])
        if name in _REARRANGING_OPS:
            rest, output = _get_constant_inputs(node, inputs, start=1), node.outputs.index(variable)
            return inputs[0].reindex(lambda indices: callbacks.perform_node(node, [indices, *rest])[output])
        if name in _INDEXING_OPS:
            return tensor.index_tensor(inputs[0], build_index(node, tuple(inputs[1:])), self.index_checks)
        if isinstance(node.op, ScalarOp) or name == "Elemwise":
            result = translate_log_sum_exp(variable, self) or translate_scalar_op(node, inputs, exact)
        else:
            rule = (
                exact and all(x.expr.discrete for x in inputs) and EXACT_TENSOR_RULES.get(name)
            ) or TENSOR_RULES.get(name)
            outputs = rule(node, *inputs) if rule else None
            result = outputs[node.outputs.index(variable)] if isinstance(outputs, list) else outputs
        return result or callbacks.create_callback(variable, inputs, self._infer_shape(variable))

    def _translate_ifelse(self, variable: Variable, translate: Callable[[Variable], Tensor]) -> Tensor:
        """`ifelse` is lazy: an index in the branch that is not taken may be out of range."""
        node = variable.owner
        condition = scalar_ops.as_condition(self.translate_exactly(node.inputs[0]).expr)
        branches = node.inputs[1 + node.outputs.index(variable) :: len(node.outputs)]
        if not condition.variables:
            return translate(branches[condition is ZERO])
        results = []
        for branch, is_skipped in zip(branches, (functions.logical_not(condition), condition), strict=True):
            start = len(self.index_checks)
            results.append(translate(branch))
            self.index_checks[start:] = [
                IndexCheck(functions.maximum(check.in_range, is_skipped), check.length)
                for check in self.index_checks[start:]
            ]
        if results[0].shape != results[1].shape:
            raise UnsupportedError("an ifelse whose shape changes at run time")
        return Tensor(switch(condition, *(result.expr for result in results)), results[0].shape)


def _is_large_matrix(x: Tensor) -> bool:
    return len(x.shape) > 1 and min(x.shape[-2:]) > config.MAX_RETAINED_MATRIX_ORDER


def _needs_exact_inputs(node: Apply) -> bool:
    """Return whether a rounding error in an input could change the result by a whole step."""
    is_step = get_op_name(getattr(node.op, "scalar_op", node.op)) in scalar_ops.STEP_FUNCTIONS
    return is_step or not getattr(node.outputs[0].type, "dtype", "float").startswith("float")


def _split_conjunction(condition: Variable) -> list[Variable]:
    """Return the operands of nested `all` reductions, which would couple all elements of a parameter."""
    if condition.owner is not None and get_op_name(condition.owner.op) in ("All", "MakeVector", "ScalarFromTensor"):
        return [part for x in condition.owner.inputs for part in _split_conjunction(x)]
    return [condition]


def _get_constant_inputs(node: Apply, inputs: list[Tensor] | tuple[Tensor, ...], start: int = 0) -> list[Any]:
    return [
        callbacks.cast_to_variable_type(x.array, variable)
        for x, variable in zip(inputs[start:], node.inputs[start:], strict=True)
    ]
