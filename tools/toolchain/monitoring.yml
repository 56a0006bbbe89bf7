# Real clients for the tests of the health check: grpcurl, which is in Go, and grpcio.
channels:
  - conda-forge
dependencies:
  - grpcurl=1.9.3
  - numpy=2.5.4
  - pip
  - pytest=9.1.1
  - python=3.12.15
  # conda-forge's links shared libraries that clash with those of a package that is not relocated.
  - pip:
      - grpcio==1.80.0
