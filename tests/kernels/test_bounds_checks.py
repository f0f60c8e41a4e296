"""With NUMBA_BOUNDSCHECK=1, an out-of-range index in a kernel fails the test that runs the kernel."""

import subprocess
import sys

import numba
import numpy as np
import pytest

from pymc_gibbs.kernels import arrays
from pymc_gibbs.kernels.interpreter import run_kernel


def read_past_end():
    allocation = np.zeros(4)
    run_kernel(arrays.gather, np.zeros(1), allocation[:2], np.array([2], np.uint32))


@pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="Requires NUMBA_BOUNDSCHECK=1.")
def test_out_of_range_index_fails_test_run(pytestconfig):
    options = ["-p", "no:cacheprovider", "-o", f"python_functions={read_past_end.__name__}"]
    command = [sys.executable, "-m", "pytest", *options, __file__]
    process = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert process.returncode == pytest.ExitCode.TESTS_FAILED, process.stdout
    assert "IndexError: index is out of bounds" in process.stdout
