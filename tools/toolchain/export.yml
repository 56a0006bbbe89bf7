# PyTorch and its model libraries, for the scripts in examples/ that make ONNX files.
channels:
  - conda-forge
dependencies:
  - numpy=2.5.4
  - onnx=1.21.0
  - onnxruntime=1.24.2=*cpu
  - pip
  - pytest=9.1.1
  - python=3.12.15
  - pytorch-cpu=2.10.0
  - scikit-learn=1.9.1
  - timm=1.0.27
  - transformers=5.17.0
  - pip:
      # 0.5.6 gives two convolutions with one input the same fused bias, which ruins ResNet-50.
      - onnxscript==0.7.2
