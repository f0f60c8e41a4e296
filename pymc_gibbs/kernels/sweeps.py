"""The loop that runs the sweeps of one draw, and the ring buffer in which warm-up records values."""

from pymc_gibbs.kernels.abi import Floats, RoutineAddress, kernel, run_routine

# The elements of `control`. A stride of 0 records nothing.
SWEEP_COUNT, STRIDE, COMPLETED_SWEEP_COUNT, _CARRIED_FRACTION, CONTROL_SIZE = range(5)


@kernel
def run_sweeps(
    sweep: RoutineAddress,
    record: RoutineAddress,
    control: Floats,
    frequencies: Floats,
    credits: Floats,
    is_due: Floats,
) -> int:
    """Run `sweep` `control[SWEEP_COUNT]` times on average, and `record` after every `control[STRIDE]`-th run.

    Before each run, `is_due` is set for each candidate, so that it is 1 in a fraction `frequencies` of the runs. The
    pattern is deterministic, and so independent of the chain's state.
    """
    stride = int(control[STRIDE])
    count = int(control[SWEEP_COUNT] + control[_CARRIED_FRACTION])
    control[_CARRIED_FRACTION] += control[SWEEP_COUNT] - count
    for _ in range(count):
        for k in range(frequencies.size):
            credits[k] += frequencies[k]
            is_due[k] = credits[k] >= 1.0
            credits[k] -= is_due[k]
        status = run_routine(sweep)
        if stride and not status:
            control[COMPLETED_SWEEP_COUNT] += 1
            if int(control[COMPLETED_SWEEP_COUNT]) % stride == 0:
                status = run_routine(record)
        if status:
            return status
    return 0


@kernel(cost=0.0)
def append_to_history(history: Floats, row_count: Floats, row: Floats) -> None:
    """Write `row` to the ring buffer `history`, and increment `row_count`, which counts overwritten rows too."""
    out = history[int(row_count[0]) * row.size % history.size :]
    for i in range(row.size):
        out[i] = row[i]
    row_count[0] += 1
