# From the corpus to one calibrated model for each comparison.


def arm_kind(wildcards):
    return "network" if jobs.arms[wildcards.arm].info.network else "features"


def arm_gpus(wildcards):
    return costs.gpu_count(jobs.arms[wildcards.arm], cluster)


def arm_hardware(wildcards):
    # A dry run hides the executor, but a cluster's profile also limits the number of jobs.
    would_submit = workflow.dryrun and workflow.resource_settings.nodes is not None
    on_cluster = workflow.remote_exec or workflow.non_local_exec or would_submit
    return costs.hardware(jobs.arms[wildcards.arm], cluster, on_cluster)


def on_gpu(value, otherwise=None):
    return lambda wildcards: value if arm_gpus(wildcards) else otherwise


def training_request():
    """The device is a resource, not a param, so that a move to other hardware reruns nothing."""
    wanted = request(arm_kind)
    wanted["device"] = lambda wildcards: arm_hardware(wildcards).device
    wanted["ranks"] = lambda wildcards: arm_hardware(wildcards).ranks
    if cluster.gpus:
        # One task on one node: `lamprey train` starts a process for each GPU itself.
        wanted |= {"gpu": on_gpu(cluster.gpus), "tasks": on_gpu(0), "nodes": on_gpu(1)}
        if cluster.gpu_model:
            wanted["gpu_model"] = on_gpu(cluster.gpu_model)
        if cluster.gpu_partition:
            wanted["slurm_partition"] = on_gpu(cluster.gpu_partition, cluster.partition)
    return wanted


rule train:
    input:
        named_files(jobs.train),
        corpus=out.corpus,
    output:
        directory(out.arm),
    log:
        out.log("train/{comparison}/{arm}"),
    benchmark:
        out.benchmark("train/{comparison}/{arm}")
    threads: plan.config.threads
    resources:
        **training_request(),
    params:
        flags=flags(jobs.train),
        files=watched(jobs.train),
        checkpoint=out.checkpoint,
        version=1,
    shell:
        "lamprey train {input.corpus:q} {params.flags:q} --threads {threads}"
        " --device {resources.device} --ranks {resources.ranks}"
        " --checkpoint {params.checkpoint:q} --out {output:q} &> {log:q}"


rule select:
    input:
        arms=for_arms(out.arm),
        corpus=out.corpus,
    output:
        out.selection,
    log:
        out.log("select/{comparison}"),
    benchmark:
        out.benchmark("select/{comparison}")
    localrule: True
    params:
        like=[],
        version=1,
    shell:
        "lamprey select {input.arms:q} --corpus {input.corpus:q} {params.like:q}"
        " --out {output:q} &> {log:q}"


rule calibrate:
    input:
        selection=out.selection,
        corpus=out.corpus,
    output:
        out.calibration,
    log:
        out.log("calibrate/{comparison}"),
    benchmark:
        out.benchmark("calibrate/{comparison}")
    localrule: True
    params:
        flags=flags(jobs.calibrate),
        version=1,
    shell:
        "lamprey calibrate --selection {input.selection:q} --corpus {input.corpus:q}"
        " {params.flags:q} --out {output:q} &> {log:q}"


rule evaluate:
    input:
        selection=out.selection,
        calibration=out.calibration,
        corpus=out.corpus,
    output:
        metrics=report(out.metrics, caption="../report/metrics.rst", category="Models"),
        scores=out.scores,
    log:
        out.log("evaluate/{comparison}"),
    benchmark:
        out.benchmark("evaluate/{comparison}")
    threads: plan.config.threads
    resources:
        **request("evaluate"),
    params:
        flags=flags(jobs.evaluate),
        version=1,
    shell:
        "lamprey evaluate --selection {input.selection:q} --calibration {input.calibration:q}"
        " --corpus {input.corpus:q} {params.flags:q} --threads {threads}"
        " --out {output.metrics:q} --out-scores {output.scores:q} &> {log:q}"


rule export:
    input:
        selection=out.selection,
        calibration=out.calibration,
        metrics=out.metrics,
        corpus=out.corpus,
    output:
        model=out.model,
        contract=out.contract,
    log:
        out.log("export/{comparison}"),
    benchmark:
        out.benchmark("export/{comparison}")
    resources:
        **request("export"),
    params:
        flags=flags(jobs.export),
        version=1,
    shell:
        "lamprey export --selection {input.selection:q} --calibration {input.calibration:q}"
        " --metrics {input.metrics:q} --corpus {input.corpus:q} {params.flags:q}"
        " --out {output.model:q} &> {log:q}"
