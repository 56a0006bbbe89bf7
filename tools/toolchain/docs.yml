# The Python in which tools/docs/check reads the docs and runs their snippets.
channels:
  - conda-forge
dependencies:
  - markdown-it-py=4.2.0
  - numpy=2.5.4
  - onnx=1.21.0
  - pytest=9.1.1
  - python=3.12.15
  - scikit-learn=1.9.1
