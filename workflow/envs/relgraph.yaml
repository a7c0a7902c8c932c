# For `snakemake --sdm conda`: the dependencies of pyproject.toml. Snakemake hands its own sys.path
# on to scripts, so a job runs the very relgraph that planned it, wherever this is built.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - filelock>=3.16
      - jinja2>=3.1.5
      - matplotlib>=3.9
      - mlxtend>=0.23
      - numba>=0.64
      - numcodecs>=0.16.5
      - numpy>=2.4.5
      - openimageio>=3.1.7
      - pandas>=2.3.3
      - pillow>=11.3
      - platformdirs>=4.3
      - psutil>=6; sys_platform == 'win32'
      - pydantic>=2.11
      - pygments>=2.13
      - pyyaml>=6.0.3
      - safetensors>=0.8
      - scikit-learn>=1.6
      - scipy>=1.15
      - tabulate>=0.9
      - timm>=1.0.21
      - torch>=2.11
      - torchvision>=0.26
      - tqdm>=4.66
      - typer>=0.16
      - zarr>=3.1
      - adversarial-robustness-toolbox>=1.20
      - transformers>=5
      - pytorch-ood>=0.4
      - torchattacks==3.5.1
