# The compiler, every library that Tensorweft uses, and the Python that tests the package.
channels:
  - conda-forge
dependencies:
  - benchmark=1.9.5
  - dlpack=1.3
  - eigen=5.0.1
  - gtest=1.18.0
  - gxx=15.3.0
  - libabseil=20260526.0
  - libgrpc=1.83.1
  - libhwloc=2.15.0
  - libonnx=1.22.0
  - libprotobuf=7.35.1
  - nanobind=2.12.0
  - nlohmann_json=3.12.0
  - numpy=2.5.4
  - onednn=3.13.4=threadpool*
  - patchelf=0.19.2
  - pkg-config=0.29.2
  - pytest=9.1.1
  - python=3.12.15
  - rdma-core=65.0
  - zlib=1.3.2
