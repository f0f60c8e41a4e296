"""A ring buffer on the tape, in which warm-up records the values that Python code adapts to."""

from dataclasses import dataclass

import numpy as np

from pymc_gibbs.codegen.builder import TapeBuilder
from pymc_gibbs.ir.expr import Expr
from pymc_gibbs.kernels.interpreter import Buffer
from pymc_gibbs.kernels.sweeps import append_to_history


@dataclass(frozen=True)
class History:
    """The latest rows of a vector, and the number of rows that were appended since `row_count` was last set to 0."""

    rows: Buffer
    row_count: Buffer
    column_count: int

    @classmethod
    def allocate(cls, builder: TapeBuilder, max_row_count: int, column_count: int) -> History:
        return cls(builder.allocate_adapted(max_row_count * column_count), builder.allocate_adapted(1), column_count)

    def emit_append(self, builder: TapeBuilder, row: Expr) -> None:
        builder.emit_call(append_to_history, self.rows, self.row_count, builder.emit_expression(row, self.column_count))


def get_latest_rows(rows: np.ndarray, row_count: int, column_count: int, max_count: int) -> np.ndarray:
    """Return a copy of up to `max_count` of the latest rows of a `History`, the oldest first."""
    matrix = rows.reshape(-1, column_count)
    return matrix.take(np.arange(row_count - min(row_count, max_count, len(matrix)), row_count), axis=0, mode="wrap")
