"""The translation rules of `sort` and `argsort`."""

import numpy as np
from pytensor.graph import Apply

from pymc_gibbs.frontend.tensor import Tensor
from pymc_gibbs.ir.calls import invoke
from pymc_gibbs.ir.expr import take
from pymc_gibbs.ir.functions import floor
from pymc_gibbs.kernels import arrays


def translate_argsort(node: Apply, x: Tensor) -> Tensor:
    """Return the indices that sort `x` along the Op's axis. Equal elements keep their order."""
    axis, length = node.op.axis, x.shape[node.op.axis]
    rows = x.reindex(lambda indices: np.moveaxis(indices, axis, -1))
    order = invoke(
        rows.expr, kernel=arrays.argsort, size=x.size, lengths=[x.size], extras=(length,), bounds=(0, length - 1)
    )
    # `floor` marks the indices as integers that have no derivative.
    return Tensor(floor(order), rows.shape).reindex(lambda indices: np.moveaxis(indices, -1, axis))


def translate_sort(node: Apply, x: Tensor) -> Tensor:
    """Return `x` sorted along the Op's axis."""
    starts = np.broadcast_to(x.flat_indices.take([0], node.op.axis), x.shape)
    stride = int(np.prod(x.shape[node.op.axis :][1:]))
    return Tensor(take(x.expr, starts.ravel() + stride * translate_argsort(node, x).expr), x.shape)
