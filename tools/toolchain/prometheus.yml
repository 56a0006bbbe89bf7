# prometheus-cpp, for the module that serves a worker's metrics.
channels:
  - conda-forge
dependencies:
  - prometheus-cpp=1.3.0
