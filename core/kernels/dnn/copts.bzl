"""Compiler flags for the files that include vectorized.h."""

# These let the compiler vectorise the loops, and keep NaN and infinity as they are.
VECTOR_COPTS = [
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fopenmp-simd",
]
