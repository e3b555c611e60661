# detectron2 is not on PyPI, so it and PyTorch come from conda-forge. `make env` adds the rest with pip.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6=cpu*
  # The OpenBLAS build: on AMD processors, MKL's matrix products run at a fraction of its speed.
  - pytorch=*=cpu_generic*
  - torchvision
  - pip
