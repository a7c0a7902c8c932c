# From the clone's root: conda env create -f environment.yml (or micromamba create -f environment.yml)
name: relgraph
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - -e .[hopskipjump,huggingface,pytorch-ood,torchattacks]
      # For the tests.
      - fastapi
      - foolbox
      - griffe
      - hypothesis
      - networkx
      - opencv-python-headless
      - pytest
      - tifffile
      - uvicorn
      - zennit
