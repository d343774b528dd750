# A named target for each stage: `snakemake all_prepare` prepares every sample, and stops.

writes_pod5 = plan.config.filter.write_pod5

STAGES = {
    "check": expand(out.check, sample=jobs.samples),
    "levels": [out.levels] if plan.has_levels else [],
    "bam_filter": jobs.each_shard(out.filtered, jobs.labelled) if writes_pod5 else [],
    "prepare": jobs.each_shard(out.prepared, jobs.labelled),
    "merge": [out.corpus] if plan.trains else [],
    "train": for_comparisons(for_arms(out.arm)),
    "select": for_comparisons(out.selection),
    "calibrate": for_comparisons(out.calibration),
    "evaluate": for_comparisons(out.metrics),
    "export": for_comparisons(out.model),
    "control": for_comparisons(out.control.metrics) if plan.has_control else [],
    "predict": for_predicted(prediction_files),
    "report": [out.report],
}

for stage, files in STAGES.items():

    rule:
        name:
            f"all_{stage}"
        input:
            files,
