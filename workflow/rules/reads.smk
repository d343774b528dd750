# A sample's files: simulated for the demo, checked, and dealt to shards.

if plan.config.simulate:

    rule simulate:
        output:
            [str(path) for path in simulated_files(plan)],
        log:
            out.log("simulate"),
        benchmark:
            out.benchmark("simulate")
        localrule: True
        params:
            flags=flags(jobs.simulate),
            folder=lambda wildcards, output: str(Path(output[0]).parent),
            version=1,
        shell:
            "lamprey simulate {params.flags:q} --out {params.folder:q} &> {log:q}"


# It runs on the submitting machine, so that a mistake does not wait in a queue.
rule check:
    input:
        named_files(jobs.check),
    output:
        out.check,
    log:
        out.log("check/{sample}"),
    benchmark:
        out.benchmark("check/{sample}")
    localrule: True
    params:
        flags=flags(jobs.check),
        files=watched(jobs.check),
        version=1,
    shell:
        "lamprey check {params.flags:q} --threads {threads} --out {output:q} &> {log:q}"


rule shard:
    input:
        named_files(jobs.shard),
        out.check,
    output:
        directory(out.shards),
    log:
        out.log("shard/{sample}"),
    benchmark:
        out.benchmark("shard/{sample}")
    threads: plan.config.threads
    resources:
        **request("shard", whole_gb),
    params:
        flags=flags(jobs.shard),
        files=watched(jobs.shard),
        version=1,
    shell:
        "lamprey shard {params.flags:q} --threads {threads} &> {log:q}"
