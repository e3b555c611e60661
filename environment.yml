# detectron2 is not on PyPI, so it and PyTorch come from conda-forge. `make env` adds the rest with pip.
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The newest that conda-forge builds detectron2 for.
  - python=3.13
  - detectron2=0.6=cpu*
  # The OpenBLAS build: on AMD processors, MKL's matrix products run at a fraction of its speed.
  - pytorch=*=cpu_generic*
  - torchvision
  # detectron2.model_zoo imports pkg_resources, which later releases lack.
  - setuptools<82
  - pip
