# What all rules share.
#
# A rule's params hold only what changes its result, so an edit to the config reruns no more than it
# must. `version` is raised when a change to the code alters that stage's results.
#
# Never mark another job's output `ancient`. When that job reruns, Snakemake stops looking at
# everything after it, and misses their changed settings.

import re
from functools import cache
from pathlib import Path

from lamprey.pipeline import resources as costs
from lamprey.pipeline.jobs import Jobs
from lamprey.pipeline.layout import Layout
from lamprey.pipeline.sources import digest, input_files, missing_files, pod5_files, simulated_files

out = Layout(plan.config.outdir)
jobs = Jobs(plan)
cluster = plan.config.cluster
prediction_files = [path for paths in jobs.prediction_outputs().values() for path in paths]

missing = set(missing_files(plan))
pod5_inputs = {path for sample in plan.samples for path in sample.pod5}
users_files = set(input_files(plan)) - set(simulated_files(plan))
cached_digest = cache(digest)


def one_of(names):
    return "|".join(map(re.escape, names))


wildcard_constraints:
    sample=one_of(jobs.samples),
    shard=r"\d+of\d+",
    comparison=one_of(jobs.comparisons),
    arm=one_of(jobs.arms),


def for_comparisons(pattern):
    return expand(pattern, comparison=jobs.comparisons, allow_missing=True)


def for_arms(pattern):
    return expand(pattern, arm=jobs.arms, allow_missing=True)


def for_predicted(patterns):
    return expand(patterns, sample=jobs.predicted)


def flags(call):
    return lambda wildcards: call(wildcards).flags


def named_files(call):
    """The files in a job's flags. A dry run goes on without those that are not there yet."""

    def declared(path):
        # A folder's time changes with any file in it; `watched` follows its POD5s instead.
        return ancient(str(path)) if path in pod5_inputs and path.is_dir() else str(path)

    return lambda wildcards: [
        declared(path) for path in call(wildcards).files if path not in missing
    ]


def watched(call):
    """The state of the user's files that a job reads, directly or through a shard or a filter."""

    def digests(wildcards):
        paths = set(call(wildcards).files)
        if sample := jobs.samples.get(wildcards.get("sample")):
            paths.update(sample.pod5, sample.bam, sample.moves_bam)
        return [cached_digest(path, path in pod5_inputs) for path in sorted(paths & users_files)]

    return digests


def sample_ready(wildcards):
    shards = [out.shards] if jobs.is_sharded(wildcards) else []
    return expand([out.check, *shards], sample=wildcards.sample)


@cache
def sample_gb(name):
    sample = jobs.samples[name]
    return costs.gigabytes([*pod5_files(sample.pod5), *sample.bam, *sample.moves_bam])


def whole_gb(wildcards, input):
    return sample_gb(wildcards.sample)


def shard_gb(wildcards, input):
    return sample_gb(wildcards.sample) / len(jobs.shards(wildcards.sample))


def input_gb(wildcards, input):
    return costs.gigabytes(map(Path, input))


def request(stage, size=input_gb, work=None):
    """Memory by `size`, run time by `work` or else by `size`, and the site settings.

    `stage` is a key of the costs, or a function for one. A shard does a share of the work, but it
    holds the index of the whole sample.
    """

    def sized(amount, size):
        def resource(wildcards, input, attempt):
            cost = costs.COSTS[stage(wildcards) if callable(stage) else stage]
            return amount(cost, size(wildcards, input), attempt, cluster)

        return resource

    site = {"slurm_account": cluster.account, "slurm_partition": cluster.partition}
    site = {key: value for key, value in site.items() if value}
    memory, runtime = sized(costs.memory_mb, size), sized(costs.minutes, work or size)
    return {"mem_mb": memory, "runtime": runtime, **site}
