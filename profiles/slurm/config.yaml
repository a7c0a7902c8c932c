# snakemake --profile profiles/slurm
# profiles/default is loaded as well. See docs/clusters.md.
executor: slurm
jobs: 100
local-cores: 2
latency-wait: 60
# Each retry doubles a job's memory and run time.
retries: 2
slurm-status-command: squeue

# default-resources:
#   slurm_account: my-account
#   slurm_partition: cpu

set-resources:
  train_model: &gpu
    # slurm_partition: gpu
    # gpu_model: a100
    gpu: 1
    # Not among the defaults: a group would add up its jobs' tasks, and multiply its CPUs by them.
    tasks: 1
  train_robust_witness: *gpu
  attack_images: *gpu
  extract_graphs: *gpu
  record_reference: *gpu
  compare_views: *gpu
  draw_inputs: *gpu
  attack_detector: *gpu
  silence_nodes: *gpu
  fit_gpu_detector: *gpu

set-threads:
  train_model: 4
  train_robust_witness: 4
  attack_images: 4
  extract_graphs: 4
  record_reference: 4
  compare_views: 4
  draw_inputs: 4
  attack_detector: 4
  silence_nodes: 4
  fit_gpu_detector: 4

# Most detectors fit in seconds, so four share a submission.
groups:
  fit_detector: detectors
group-components:
  detectors: 4
