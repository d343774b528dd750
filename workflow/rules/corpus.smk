# From the labelled samples to one corpus with one split.

level_samples = [name for name in jobs.labelled if jobs.samples[name].split != "test"]

# The first `levels` waits for the checks through this one file. Once that exists it has no rule,
# so a new sample's check does not lead to a new table.
if plan.has_levels and not Path(out.checks_passed).exists():

    rule checks_passed:
        input:
            expand(out.check, sample=level_samples),
        output:
            touch(out.checks_passed),
        localrule: True


if plan.has_levels:

    rule levels:
        input:
            named_files(jobs.levels),
            ancient(out.checks_passed),
            [str(path) for path in simulated_files(plan)],
        output:
            out.levels,
        log:
            out.log("levels"),
        benchmark:
            out.benchmark("levels")
        threads: plan.config.threads
        resources:
            **request("levels", lambda wildcards, input: max(map(sample_gb, level_samples))),
        params:
            flags=flags(jobs.levels),
            files=watched(jobs.levels),
            version=1,
        shell:
            "lamprey levels {params.flags:q} --threads {threads} --out {output:q} &> {log:q}"


if plan.config.filter.write_pod5:

    rule bam_filter:
        input:
            named_files(jobs.bam_filter),
            sample_ready,
        output:
            temp(out.filtered) if plan.config.filter.temporary else out.filtered,
        log:
            out.log("bam_filter/{sample}/{shard}"),
        benchmark:
            out.benchmark("bam_filter/{sample}/{shard}")
        threads: plan.config.threads
        resources:
            **request("bam_filter", whole_gb, shard_gb),
        params:
            flags=flags(jobs.bam_filter),
            files=watched(jobs.bam_filter),
            version=1,
        shell:
            "lamprey bam-filter {params.flags:q} --threads {threads} --out {output:q} &> {log:q}"


rule prepare:
    input:
        named_files(jobs.prepare),
        sample_ready,
        out.filtered if plan.config.filter.write_pod5 else [],
    output:
        directory(out.prepared),
    log:
        out.log("prepare/{sample}/{shard}"),
    benchmark:
        out.benchmark("prepare/{sample}/{shard}")
    threads: plan.config.threads
    resources:
        **request("prepare", whole_gb, shard_gb),
    params:
        flags=flags(jobs.prepare),
        files=watched(jobs.prepare),
        version=1,
    shell:
        "lamprey prepare {params.flags:q} --threads {threads} --out {output:q} &> {log:q}"


rule merge:
    input:
        prepared=jobs.each_shard(out.prepared, jobs.labelled),
    output:
        directory(out.corpus),
    log:
        out.log("merge"),
    benchmark:
        out.benchmark("merge")
    resources:
        **request("merge"),
    params:
        flags=flags(jobs.merge),
        like=[],
        version=1,
    shell:
        "lamprey merge {input.prepared:q} {params.flags:q} {params.like:q}"
        " --out {output:q} &> {log:q}"
