# TensorFlow, which tools/bench/peers compares against. It needs older libraries than the others.
channels:
  - conda-forge
dependencies:
  - numpy=2.5.4
  - python=3.12.15
  - tensorflow-cpu=2.19.1
