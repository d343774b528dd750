# snakemake --profile slurm
#
# Nothing here is specific to a site. The account, the partitions and the number of GPUs go under
# `cluster` in the run's own config file. Rules work out their own memory and run time.
executor: slurm
jobs: 100
# Each retry asks for twice the memory and time, and training goes on from its checkpoint.
retries: 2
# Slurm puts a preempted job, or one whose node failed, back in the queue.
slurm-requeue: true
# Checks, selection and calibration run on the submitting machine, this many at a time.
local-cores: 2
# Seconds that a network file system may take to show a job's output.
latency-wait: 60
# The default, sacct, waits for ever where accounting is off, and hangs on a cancelled job.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 10
seconds-between-status-checks: 10
