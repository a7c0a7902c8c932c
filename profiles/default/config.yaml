# Loaded by itself on every run, also beside profiles/slurm.
cores: all
resources:
  local_gpu: 1
# A path in the store names its content, so a script's timestamp has nothing to add.
rerun-triggers: [mtime, params]
# Outputs are renamed into place once they are whole, so one that exists is finished.
ignore-incomplete: true
show-failed-logs: true
scheduler: greedy
quiet: [reason, host]
