"""A kernel receives raw addresses, so each call is validated against its annotations."""

import numpy as np
import pytest

from pymc_gibbs.kernels import arrays, dense, draws
from pymc_gibbs.kernels.abi import Floats, kernel, repeat_routine
from pymc_gibbs.kernels.interpreter import Rng, Routine, Tape, run_kernel

FLOATS, INDEX, BUFFER = np.zeros(4), np.zeros(4, np.uint32), Tape().allocate(4)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (arrays.copy, [FLOATS], r"`copy` takes 2 arguments \['out', 'x'\], got 1"),
        (arrays.copy, [FLOATS, np.arange(4)], "`x` of kernel `copy` must be .* float64 array, got an array of int64"),
        (arrays.copy, [FLOATS, np.zeros(8)[::2]], "`x` of kernel `copy` .* got a non-contiguous array"),
        (arrays.copy, [FLOATS, 1.0], "`x` of kernel `copy` .* got float"),
        (arrays.gather, [FLOATS, FLOATS, np.arange(4)], "`index` of kernel `gather` must be .* uint32"),
        (arrays.gather, [FLOATS, FLOATS, BUFFER], "`index` of kernel `gather` .* got Buffer"),
        (arrays.cumsum, [FLOATS, FLOATS, 2.0], "`length` of kernel `cumsum` must be an integer, got float"),
        (arrays.cumsum, [FLOATS, FLOATS, Rng], "`length` of kernel `cumsum` .* got Rng"),
        (draws.normal, [FLOATS, np.random.default_rng(0)], "`rng` of kernel `normal` must be the placeholder Rng"),
        (dense.cholesky, [FLOATS, FLOATS, 2, 0], "`potrf` of kernel `cholesky` must be a LapackSymbol, got int"),
        (repeat_routine, [1, Routine()], "`routine` of kernel `repeat_routine` must be a Routine, got int"),
    ],
)
def test_invalid_argument_names_kernel_and_parameter(function, arguments, message):
    with pytest.raises(TypeError, match=message):
        run_kernel(function, *arguments)


def test_valid_arguments_are_accepted():
    out = np.zeros(4)
    run_kernel(arrays.cumsum, out, np.ones(4), np.int32(2))
    assert out.tolist() == [1, 2, 1, 2]
    Routine().append_call(arrays.gather, BUFFER, FLOATS, INDEX)


def test_gram_overwrites_every_element_of_its_output():
    out = np.full(4, np.nan)
    run_kernel(dense.gram, out, np.ones(2), np.arange(4.0), np.full(4, np.nan), dense.SYRK)
    assert out.tolist() == [1, 3, 0, 13]


def test_unsupported_annotation_is_rejected():
    @kernel
    def fill(out: Floats, value: float) -> None:
        out[:] = value

    with pytest.raises(TypeError, match="`value` of kernel `fill` has unsupported type"):
        run_kernel(fill, FLOATS, 1.0)
