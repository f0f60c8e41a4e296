"""The thresholds and size limits that decide which updates a model gets and how its expressions are evaluated."""

# --- ir ---

# Operands up to which a sum or product is merged into another. A loop that accumulates a longer one stays linear.
MAX_FLATTENED_OPERANDS = 32
# Nodes that one simplification may visit, with a penalty for depth. Bounds recursion, and work on shared operands.
MAX_REWRITE_COST = 30_000
# Nonzeros per row up to which a Gram matrix is built from each row's pairs of entries. This is faster than a sparse
# product, which reads the rows out of order.
MAX_PAIRWISE_GRAM_ROW_LENGTH = 8

# --- analysis ---

# Matrix entries into which a run-time index or a cumulative sum may be expanded. Bounds memory.
MAX_LINEARIZED_ENTRIES = 5_000_000
# Entries from which the map of a constant matrix times a random one is evaluated by BLAS, which has a higher overhead.
MIN_BLAS_MAP_ENTRIES = 2000
# Values of a run-time index that is expanded into one linear term per value. Each term costs a pass over the rows.
MAX_LINEARIZED_INDEX_VALUES = 64
# Pairs of elements that share a term, up to which a vector is colored. Bounds the memory of the adjacency matrix.
MAX_COLORING_PAIRS = 20_000_000
# Rows from which duplicates are merged. With fewer, the kernel calls cost more than the rows.
MIN_MERGED_ROW_COUNT = 32
# Fraction of distinct rows up to which duplicates are merged. Above it, merging saves too little.
MAX_UNIQUE_ROW_FRACTION = 0.75
# Rows from which a sum of squared residuals is expanded into a quadratic form, whose cost is independent of the rows.
MIN_EXPANDED_ROW_COUNT = 1000
# Mean nonzeros per row of such an expansion. The cost of its Gram matrix grows with their square.
MAX_EXPANDED_TERMS_PER_ROW = 8
# Ratio of the diagonal terms of such an expansion to its result, above which the sum is recomputed from the rows. It
# leaves ten significant digits.
MAX_CANCELLATION_RATIO = 1e5

# --- codegen ---

# Nanoseconds that the cost model adds for the dispatch of each kernel call.
KERNEL_CALL_COST = 6.0
# Elements from which the logistic functions take several calls, which share work and pipeline better.
MIN_STAGED_SIZE = 16
# Longest row of a softmax or cumulative sum that is evaluated column by column, so that the loops are vectorized.
MAX_UNROLLED_ROW_LENGTH = 12
# Selections from one vector up to which each has its own pullback. A Python loop over its elements stays linear.
MAX_SEPARATE_PULLBACKS = 32
# Mean length from which runs of adjacent matrix entries are faster than a loop that reads an index for each.
MIN_RUN_LENGTH = 24
# Mean row length from which a loop for each row of a sparse matrix is faster than one loop over all entries.
MIN_CSR_ROW_LENGTH = 8
# Largest absolute integer or half-integer exponent that is computed by products, where `pow` takes 40 times as long.
MAX_MULTIPLIED_EXPONENT = 8
# Operands of a sum or product that are combined one by one, with quadratic work. More are combined in batches.
MAX_OPERAND_BATCH_SIZE = 32
# Nonzeros above which a matrix does not fit in the CPU cache, so that reading only its sparsity pattern is faster.
MAX_CACHED_MATRIX_ENTRIES = 50_000

# --- model ---

# Coordinates that one slice move updates along tuned directions. Its cost grows with their square. A variable with more
# coordinates counts as large.
MAX_JOINT_DIMENSION = 12

# --- frontend ---

# Nanoseconds that the cost model charges for one call from the tape into Python.
PYTHON_CALLBACK_COST = 20_000.0
# Elements of one intermediate array: 800 MB of float64.
MAX_ARRAY_SIZE = 100_000_000
# Multiplications up to which a matrix product may be written as a sum of terms, each with an entry in several index
# arrays. A larger one calls BLAS.
MAX_MATRIX_PRODUCT_TERMS = 10_000_000
# Multiplications up to which every matrix product is written as a sum of terms. BLAS would save little.
MAX_SMALL_PRODUCT_TERMS = 512
# Inner length from which a product with the result of a factorization calls BLAS.
MIN_BLAS_INNER_LENGTH = 13
# Points of a grid up to which the products along its short axes are written as sums of terms. Its process is then a
# block under any likelihood, at a cost that is cubic in this number.
MAX_EXPANDED_GRID_SIZE = 64
# Order of a random matrix that is factorized. One copy then takes 128 MB, and a model holds about 15.
MAX_MATRIX_ORDER = 4000
# Order up to which an intermediate matrix is kept after the translation that needed it. A larger one is translated
# again on demand, since the constants of a covariance function would otherwise double the memory of its model.
MAX_RETAINED_MATRIX_ORDER = 1000
# Order from which the equal entries of a matrix are computed once. Below it, the selection costs what it saves.
MIN_DEDUPLICATED_ORDER = 8
# Order up to which the density of a multivariate Normal with a random mean is written with its precision, so that the
# mean can be a Gaussian block. It takes one term for each pair of elements.
MAX_MEAN_PRECISION_ORDER = 32
# Such terms up to which the density of an unobserved multivariate Normal of any order is written with its precision.
MAX_PRECISION_PAIRS = 1_000_000
# Inputs up to which a subgraph of PyMC's density gets PyTensor's rewrites, which take quadratic time in that number.
MAX_REWRITTEN_INPUT_COUNT = 64
# Factors up to which a product along an axis is lowered to one multiplication per factor. Bounds the size of the graph.
MAX_EXACT_PRODUCT_LENGTH = 64
MAX_SUMMED_TRIAL_COUNT = 100_000  # largest `n` for which a tail probability is summed over the whole support
# Observed Gamma or Beta data whose range on the log or logit scale is smaller imply a shape above 1e8.
MIN_SEPARABLE_DATA_RANGE = 1e-4
MAX_SEPARABLE_SHAPE = 1e8  # above it, the separate terms of a Gamma or Beta log density lose over half of their digits
MAX_PAIRED_TERM_COUNT = 16  # longest sum that is searched for differences of logs or of log-gamma values

# --- passes ---

# Structurally equal variables or terms from which they are merged into a vector. Fewer are cheap to plan one by one,
# and may be unrelated parameters that have separate exact or collapsed updates.
MIN_VECTORIZED_COUNT = 32
# Rows from which a Gaussian factor is compressed. With fewer, compression saves nothing.
MIN_COMPRESSED_ROW_COUNT = 16
# Lower clamp of a variance, so that a product of two precisions does not overflow.
MIN_CLAMPED_VARIANCE = 1e-150
# Scales that centering absorbs into one variable. Two uses under different scales would otherwise never terminate.
MAX_ABSORBED_SCALES = 4
# Gamma shape below which a prior counts as diffuse. At this shape, one standard deviation in 50 million is too small to
# square.
MAX_DIFFUSE_SHAPE = 0.05
# Ratio of scale to mean below which a standardized effect is lost to rounding, and is redrawn.
MIN_DECODED_SCALE_RATIO = 1e-12
# Ratio of scale to mean below which rounding error is visible in the model's own density.
MIN_ACCURATE_SCALE_RATIO = 1e-6

# --- updates ---

# Mean trials per row of an augmented probit likelihood. Every trial needs its own latent draw.
MAX_MEAN_PROBIT_TRIALS = 20
# Elements up to which a variable is treated as a fixed effect, whatever the sparsity of its columns.
MAX_FIXED_EFFECT_SIZE = 16
# Columns that a change of basis decorrelates. The cost of its dense decomposition grows with their cube.
MAX_PRECONDITIONED_COLUMNS = 2000
# Smallest eigenvalue of a precision with a unit diagonal at which a Cholesky factor is accurate without a change of
# basis.
MIN_SCALED_EIGENVALUE = 1e-9
# Smallest singular value of the root of that precision. Below it, the columns are collinear to rounding error.
MIN_SCALED_SINGULAR_VALUE = 1e-13
# Weights (elements times values) that one enumeration computes. Its workspace is then 800 MB.
MAX_ENUMERATED_WEIGHTS = 50_000_000
# Autocorrelation time, in sweeps, of a discrete vector whose elements depend on each other or on continuous variables.
DISCRETE_VECTOR_SWEEP_COUNT = 9
# Values up to which a switch point gets one weight per value. Above it, each run of equally probable values gets one.
MAX_UNMERGED_SUPPORT = 20_000
# Values of a discrete variable that is summed out. Every density evaluation makes one pass per value.
MAX_MARGINALIZED_SUPPORT = 12
# Work of a variable elimination, as a multiple of that of drawing each element alone. It admits a chain of 64 states.
MAX_ELIMINATION_RATIO = 64
# Allowances beyond that multiple, which admit small dense networks: entries of the buckets, entries of one operator's
# tables (most of which fold into constants while planning), and nanoseconds for one forward pass.
BASE_ELIMINATION_ENTRIES = 65_536
BASE_TABULATED_ENTRIES = 2_000_000
BASE_ELIMINATION_COST = 50_000.0
# Indices of the inputs of all buckets: 600 MB. They are computed in batches of the second size.
MAX_ELIMINATION_INDICES = 150_000_000
ELIMINATION_BATCH_SIZE = 2_000_000
# Nodes up to which the elimination order is greedy, which takes about 10 µs for each.
MAX_GREEDILY_ORDERED_NODES = 20_000
# Assignments for which an operator that has no tabulation rule is rebuilt, one at a time.
MAX_SUBSTITUTED_ASSIGNMENTS = 256
# Values of a latent trial count that are summed out: a multiple of the largest observed count, so that success
# probabilities down to about its reciprocal are covered, and at least the second number over all elements.
TRIAL_WINDOW_RATIO = 16
MIN_TRIAL_WINDOW_WEIGHTS = 4096
# Weights (elements times values) of such a sum. Each density evaluation takes about 3 ns for each.
MAX_TRIAL_WINDOW_WEIGHTS = 200_000
# Entries of the tables of labels whose weights are integrated out: labels times values times cells for each value.
# Planning takes about 0.5 µs for each.
MAX_COLLAPSED_LABEL_ENTRIES = 20_000_000
# Mean count in a cell of those weights above which they are drawn instead, which is faster and then mixes as well.
MAX_COUNTS_PER_CELL = 10
# Counts that the passes over those labels read for each weight that is then drawn, so that both cost about the same.
COLLAPSED_COUNTS_PER_CELL_DRAW = 4
# Standard deviation up to which a Normal term on a sum of integers counts as a constraint. A step of 1 then costs 2
# log units or more.
MAX_CONSTRAINT_SCALE = 0.5
# Limits of the search for a lattice basis: operations for each coefficient, and the magnitude of a vector's entries.
# Dense equalities would otherwise take cubic time, and give steps that are never accepted.
MAX_BASIS_OPERATIONS_PER_ENTRY = 100
MAX_BASIS_ENTRY = 1000
# Lattice proposals per sweep for each basis vector. Beyond the minimum count, they stop at this many nanoseconds.
LATTICE_ROUNDS_PER_VECTOR = 6
MIN_LATTICE_ROUND_COUNT = 32
MAX_LATTICE_ROUNDS_COST = 200_000.0
# Nonzeros of a sparse Cholesky factor. Bounds memory.
MAX_SPARSE_FACTOR_ENTRIES = 30_000_000
# Terms from which the square of one sum is a rank-one update of a factor, and the number of such updates. Each costs
# two solves.
MIN_RANK_ONE_ROW_LENGTH = 32
MAX_RANK_ONE_UPDATE_COUNT = 8
# Multiplications in a factorization, in all and per nonzero of the design, above both of which NUTS is tried before a
# move that factorizes at every evaluation. That move then takes milliseconds, and as long as a hundred gradients.
MAX_REFACTORIZATION_OPERATIONS = 2_000_000
MAX_REFACTORIZATION_RATIO = 20
# Speed of LAPACK relative to the sparse kernel, per multiplication, for the choice of a factorization.
LAPACK_SPEEDUP = 15
# Correlation of successive draws of an augmented block (Adler 1981). It offsets the positive autocorrelation that the
# auxiliary variables cause.
OVER_RELAXATION = -0.5
# Rows per column of a block up to which a noise scale is updated with the block integrated out. With more, the two are
# nearly independent.
MAX_COLLAPSED_ROWS_PER_COLUMN = 4
# Expected ESS per sweep of a large augmented block below which NUTS is faster.
MIN_AUGMENTATION_EFFICIENCY = 0.1
# Order of a dense Cholesky factor: 800 MB.
MAX_DENSE_ORDER = 10_000
# Multiplications per sweep that assemble a sparse precision. Bounds the memory of their index arrays.
MAX_PRECISION_PRODUCTS = 60_000_000
# Multiplications from which BLAS computes the precision of a dense design that changes at run time. With fewer, the
# index arrays of its pairs of entries are as fast.
MIN_BLAS_PRECISION_PRODUCTS = 5000
# Dense columns from which BLAS computes their part of a precision. With fewer, its overhead dominates.
MIN_BLAS_COLUMN_COUNT = 5
# Rounds of local scale moves per sweep. Together they cost about as much as the draw of the block.
LOCAL_SCALE_ROUND_COUNT = 2
# Width of the Cauchy proposal of a local scale, in log units: about the distance between a scale that shrinks its
# coefficient and one that does not.
LOCAL_SCALE_PROPOSAL_WIDTH = 2.5
# Coordinates of a joint Metropolis proposal. Its covariance is estimated from a few hundred draws.
MAX_PROPOSAL_DIMENSION = 24
# Log units by which one move may change a scale. Further away, a collapsed density is dominated by rounding error.
MAX_LOG_STEP = 12.0
# Elements of a vector that each get a step window. Every window narrows the move, so a longer vector is bounded only at
# its minimum and maximum.
MAX_WINDOW_COUNT = 12
# Ratio of a column's squared norm to its prior precision above which the Woodbury matrix is too ill-conditioned.
MAX_PRECISION_RATIO = 1e10
# Tuned standard deviations below which a slice window is not narrowed, unless the density has cancellation.
MIN_SLICE_WINDOW_WIDTH = 3
# Exponent up to which the step limit of a scale also bounds its power, so that the power needs no window.
MAX_UNBOUNDED_EXPONENT = 2
# Tail proposals cover asinh(log(scale)) from minus this to a quarter of it: the tail of a Gamma prior of shape 1e-4.
TAIL_PROPOSAL_RANGE = 12.0
# Sum of the interweaving coordinates above which they may have overflowed, so that the move is skipped.
MAX_INTERWEAVING_COORDINATE = 1e300
# Step in a standardized effect, at a scale of 1, for the slope and curvature of its log likelihood.
FINITE_DIFFERENCE_STEP = 0.1
# Magnitude above which that slope and curvature are replaced by 0.
MAX_FINITE_DIFFERENCE = 1e100
# Columns up to which a whole block is checked for collinearity. In a larger one, effects with a prior are exempt.
MAX_FULLY_CHECKED_COLUMNS = 320
# Component of a null vector above which an error message names that column's variable.
MIN_NULL_VECTOR_COMPONENT = 1e-6
# Value assumed for a count that is not data, such as a dispersion, in the estimate of an augmentation's efficiency.
ASSUMED_TRIAL_COUNT = 2.0
# Fraction of a censored row's information that is assumed to come from its latent variable.
CENSORED_INFORMATION_LOSS = 0.95
# Nonzeros per row of the block up to which a variable's columns count as a grouping.
MAX_GROUPING_ENTRIES_PER_ROW = 4
# Multiplications up to which crossed effects are drawn jointly: a base, plus some passes over the design's nonzeros.
JOINT_DRAW_BASE_BUDGET = 20_000
JOINT_DRAW_BUDGET_PER_ENTRY = 3
# Multiple of the square root of the order above which a column's degree puts it last, outside the ordering search.
DENSE_COLUMN_DEGREE_FACTOR = 10
# Fraction of nonzeros from which a precision or a design column counts as dense.
MIN_DENSE_FRACTION = 0.25
# Columns up to which a sparse ordering is tried even for a dense precision.
MAX_ALWAYS_ORDERED_COLUMNS = 40
# Ratio of columns to rows from which a regression uses the Woodbury factorization.
MIN_WOODBURY_COLUMNS_PER_ROW = 1.5
# Estimated autocorrelation times in sweeps: of moves by element or by grouping, local scales, inclusion indicators, a
# block that multiplies another large variable, and the upper limit for an augmented block.
ELEMENTWISE_SWEEP_COUNT = 3
LOCAL_SCALE_SWEEP_COUNT = 6
INDICATOR_SWEEP_COUNT = 9
BILINEAR_SWEEP_COUNT = 18
MAX_AUGMENTED_SWEEP_COUNT = 12
# Components up to which an ordered mixture gets the exchange move. Planning it takes a pass over the rows for each.
MAX_EXCHANGED_COMPONENTS = 32
# Probability of attempting a move along a symmetry, as a multiple of its acceptance rate in warm-up. A move that is
# never accepted then runs once in about 15 sweeps.
SYMMETRY_ATTEMPTS_PER_ACCEPTANCE_RATE = 10
# The probability that the cost model assumes for such an attempt, and for its acceptance.
EXPECTED_SYMMETRY_PROBABILITY = 0.25
# Columns up to which two matrices are transformed as a whole. The reflections of a sweep cost its cube for each row.
MAX_RIDGE_RANK = 64
# Probability that a reflection of a bilinear model is proposed. At 1, the sign of the determinant would be periodic.
REFLECTION_PROBABILITY = 0.75
# Standard deviation of a step along a bilinear ridge, times the root of the row count. Normal priors accept about half.
RIDGE_STEP_SIZE = 1.7
# Such steps per sweep for each entry of the transformation, after which that entry is nearly independent of its start.
MAX_RIDGE_STEPS_PER_ENTRY = 4

# Nanoseconds that a slice step spends on each evaluation, and NUTS on each leapfrog step, besides the density.
SLICE_EVALUATION_COST = 15.0
LEAPFROG_COST = 60.0
# The defaults of NUTS, which are PyMC's.
TARGET_ACCEPT = 0.8
MAX_TREEDEPTH = 10
# Autocorrelation time of NUTS, in sweeps, with an ideal metric. Its squares are slower than its means.
NUTS_SWEEP_COUNT = 3.0
# Nanoseconds of leapfrog steps between two checks for Ctrl-C.
POLL_COST = 20e6
# Draws from which the metric of NUTS is fitted: at least, at most, and as a fraction of the draws so far.
MIN_FIT_ROW_COUNT = 8
MAX_FIT_ROW_COUNT = 300
FIT_WINDOW_FRACTION = 0.6
# Ratio of the iteration counts at two successive fits.
FIT_INTERVAL_GROWTH = 1.6
# Iterations near which the centering of the effects is fitted. Each such fit discards the recorded draws.
SURROGATE_FIT_ITERATIONS = (16, 60)
# Elements of the recorded draws of one NUTS update, and of its metric's directions: 32 MB each.
MAX_HISTORY_SIZE = 4_000_000
# Directions in which the metric differs from a diagonal one. Up to this dimension, it can be dense.
MAX_METRIC_RANK = 100
# Factor by which the variance along a direction must differ from the diagonal metric's, for it to be worth its cost.
MIN_DIRECTION_VARIANCE_RATIO = 1.5
# Draws per dimension from which the directions need no validation on other draws.
MIN_ROWS_PER_UNVALIDATED_DIMENSION = 4
# Draws in which directions are found in a higher dimension. The cost of a fit grows with their cube.
MAX_LOW_RANK_ROW_COUNT = 60

# --- updates.latent ---

# Tuning sweeps that start at the block's conditional mode. The hyperparameters reach their typical set within them.
NEWTON_SWEEP_COUNT = 12
# Newton iterations in each of those sweeps, and the gain in log density below which they stop.
MAX_NEWTON_ITERATIONS = 30
MIN_NEWTON_GAIN = 0.5
# Mean square of the whitened block above which tuning returns it to the surrogate's mean. It is typically 1.
MAX_WHITENED_MEAN_SQUARE = 50
# Random displacements from which a Newton iteration estimates each row's curvature. Two suffice for independent rows.
CURVATURE_PROBE_COUNT = 6
# Largest change in a predictor under such a displacement. Its square is far above the rounding error.
CURVATURE_PROBE_STEP = 1e-6
# Factor by which the largest weight of a surrogate is reduced when its precision is singular to rounding error.
SURROGATE_WEIGHT_REDUCTION = 1e-3
# Tuning sweeps between fits of a surrogate to the chain's draws. Each fit forms AᵀWA again.
SURROGATE_REFIT_INTERVAL = 8
# Categories up to which the inputs of a softmax are centered. The terms of the precision grow with their square.
MAX_CENTERED_SOFTMAX_LENGTH = 12
# Factor on the budget for a joint factorization of crossed effects. Each grouping would take several more passes over
# the likelihood, which cost more than those over a sum of squares.
LATENT_JOINT_BUDGET_FACTOR = 5
# Products in AᵀWA, and mean nonzeros in a row of A, above both of which a block that alternates with another large
# variable is left to NUTS. Its surrogate fits poorly, and takes long to plan.
MAX_ALTERNATING_PRODUCTS = 2_000_000
MAX_ALTERNATING_ROW_LENGTH = 32
# Range of a surrogate's weights and other values. Their products neither overflow nor become subnormal.
MIN_SURROGATE_WEIGHT = 1e-100
MAX_SURROGATE_VALUE = 1e150
# Acceptance rate that the step size of split HMC is tuned to. It is high since a step costs less than a factorization.
SPLIT_TARGET_ACCEPTANCE = 0.85
# Smallest step of split HMC, as a fraction of a quarter turn. Tuning recovers from it within about 100 sweeps.
MIN_SPLIT_STEP_FRACTION = 1e-3
# Steps per trajectory that the cost model expects.
EXPECTED_SPLIT_STEP_COUNT = 3
# Estimated autocorrelation time, in sweeps, of a block that split HMC moves whole, under a separable likelihood.
LATENT_SWEEP_COUNT = 2
# The same if latent labels are summed out. A mixture is not log-concave, so the surrogate fits its tails poorly.
LATENT_MIXTURE_SWEEP_COUNT = 8

# --- planner ---

# Rows of a model's factors up to which NUTS is offered beside a sweep that is expected to beat it. Its gradient about
# doubles the time and the memory of planning.
MAX_ALTERNATIVE_ROW_COUNT = 300_000
# Coordinates of a joint slice move up to which NUTS cannot beat it.
MAX_UNRIVALED_SLICE_DIMENSION = 4

# Autocorrelation time, in sweeps, of a scale with a diffuse prior that alternates with its centered effects.
FUNNEL_SWEEP_COUNT = 45
# Weights (elements times values) up to which a discrete variable is always drawn exactly. Above it, the integer slice
# competes by cost, unless the support is small or unordered.
MAX_ORDERED_SUPPORT_WEIGHTS = 20_000
# Values up to which a support counts as small: enumeration then costs a bounded multiple of the integer slice.
MAX_SMALL_SUPPORT = 64
# Log units by which a log density may dip between two higher values and still count as unimodal. A slice move crosses
# such a dip in about one sweep in three.
MAX_UNIMODAL_DEPTH = 1.0
# Size of a Gaussian variable, as a fraction of a neighboring block's, up to which it moves with that block integrated
# out. The coefficients of a latent vector are much smaller than the vector.
MAX_COLLAPSED_SIZE_FRACTION = 0.25
# Values of a run-time index inside a Gaussian block. Each costs a pass over the rows.
MAX_BLOCK_INDEX_VALUES = 4
# Expected ESS per sweep of an augmented block below which its small variables also get a slice update without the
# auxiliary variables.
MIN_UNAIDED_AUGMENTATION_EFFICIENCY = 0.4
# Augmented rows below which they get that update too, since few rows may be linearly separable.
MIN_UNAIDED_AUGMENTED_ROWS = 200

# --- runtime ---

# Rounds into which warm-up is divided. A candidate sweep adapts for one round, and is measured in the next.
WARMUP_ROUND_COUNT = 8
# Sweeps in each round of a candidate's trial, if a round has fewer draws, and the limit on its sweeps per draw.
MIN_TRIAL_SWEEP_COUNT = 100
MAX_TRIAL_SWEEPS_PER_DRAW = 4
# Elements whose autocorrelation warm-up measures, and the least and the most recorded values from which it does.
MAX_MONITORED_ELEMENT_COUNT = 64
MIN_MONITORED_ROW_COUNT = 70
MAX_MONITORED_ROW_COUNT = 800
# Factor by which a candidate must be more efficient at best than the best so far, for warm-up to try it.
MIN_TRIAL_GAIN = 1.4
# Factor by which it may be less efficient at best in the first round of its trial, or else that round is its last.
MAX_TRIAL_LOSS = 1.5
# Factor by which a candidate must be more efficient at best than the planner's first, for warm-up to start with it.
MIN_UNMEASURED_GAIN = 8.0
# A sweep's autocorrelation times are multiplied by 1 plus this times its rate of divergences, which mark a region that
# it cannot enter.
DIVERGENCE_PENALTY = 20.0
# Fraction of the cost that the structured sweep keeps if another is more efficient. It reaches tails and modes that
# warm-up may not have seen.
MIN_STRUCTURED_COST_FRACTION = 0.06
# Autocorrelation time, in draws, that the sweeps of a draw must reach for the slowest monitored element.
MAX_DRAW_AUTOCORRELATION_TIME = 3
# Autocorrelation time, in sweeps, that no tried candidate beats on a posterior with a difficult geometry. Its tails are
# then likely to be slower still, so a draw gets at least these nanoseconds of sweeps.
MIN_DIFFICULT_TIME = 4.0
MIN_DIFFICULT_DRAW_COST = 40_000.0
# Sweeps, and autocorrelation times, for which a schedule must have run before warm-up counts as settled.
MIN_SETTLED_SWEEP_COUNT = 450
MIN_SETTLED_TIME_COUNT = 100
# Sweeps of a warm-up draw before and after that, as fractions of those of a recorded draw.
WARMUP_SWEEP_FRACTION = 1 / 3
SETTLED_SWEEP_FRACTION = 0.125
# The cap on the sweeps of a slowly mixing draw. It may take MAX_CHEAP_DRAW_COST nanoseconds in any number of sweeps, or
# MAX_DRAW_COST in up to MAX_COSTLY_SWEEPS_PER_DRAW. Beside other steps, only the first applies.
MAX_CHEAP_DRAW_COST = 100_000.0
MAX_DRAW_COST = 2_000_000.0
MAX_COSTLY_SWEEPS_PER_DRAW = 24
# Sweeps per draw for each unit of the square root of a draw's overhead over a sweep's cost.
SWEEP_COUNT_SCALE = 1.5
# Sweeps per draw that amortize the overhead of a draw. More add little ESS.
MAX_SWEEPS_PER_DRAW = 20
# Minimum sweeps per draw if a scale with a diffuse prior must cross between its two modes.
MIN_TAIL_SWEEPS = 8
# Maximum sweeps per draw for such a scale, which crosses about once in this many sweeps.
MAX_TAIL_SWEEPS = 30
# Nanoseconds per draw above which only MIN_TAIL_SWEEPS of them run.
MAX_TAIL_SWEEPS_COST = 200_000.0

# --- sampling ---

# Ratio of the elements that a plan updates to those left to PyMC, below which plain `pm.sample` runs. Passing any step
# method disables nutpie.
MIN_GIBBS_SIZE_RATIO = 10
