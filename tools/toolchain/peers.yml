# Open MPI and PyTorch, which tools/bench/peers compares against, and what draws its plots.
channels:
  - conda-forge
dependencies:
  - matplotlib-base=3.11.2
  - mpi4py=4.1.2
  - numpy=2.5.4
  - openmpi=5.0.11
  - python=3.12.15
  - pytorch-cpu=2.10.0
