# Only for `snakemake --sdm conda` in a clone. Snakemake builds it two folders below the root, too.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - -e ../..
