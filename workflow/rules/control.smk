# The same models again, on the same split, at sites where the classes should not differ.

control = out.control


use rule prepare as control_prepare with:
    input:
        named_files(jobs.control_prepare),
        sample_ready,
    output:
        directory(control.prepared),
    log:
        out.log("control_prepare/{sample}/{shard}"),
    benchmark:
        out.benchmark("control_prepare/{sample}/{shard}")
    params:
        flags=flags(jobs.control_prepare),
        files=watched(jobs.control_prepare),


use rule merge as control_merge with:
    input:
        prepared=jobs.each_shard(control.prepared, jobs.labelled),
        like=out.corpus,
    output:
        directory(control.corpus),
    log:
        out.log("control_merge"),
    benchmark:
        out.benchmark("control_merge")
    params:
        like=["--split-like", out.corpus],


use rule train as control_train with:
    input:
        named_files(jobs.train),
        corpus=control.corpus,
    output:
        directory(control.arm),
    log:
        out.log("control_train/{comparison}/{arm}"),
    benchmark:
        out.benchmark("control_train/{comparison}/{arm}")
    params:
        checkpoint=control.checkpoint,


use rule select as control_select with:
    input:
        arms=for_arms(control.arm),
        corpus=control.corpus,
        like=out.selection,
    output:
        control.selection,
    log:
        out.log("control_select/{comparison}"),
    benchmark:
        out.benchmark("control_select/{comparison}")
    params:
        like=["--like", out.selection],


use rule calibrate as control_calibrate with:
    input:
        selection=control.selection,
        corpus=control.corpus,
    output:
        control.calibration,
    log:
        out.log("control_calibrate/{comparison}"),
    benchmark:
        out.benchmark("control_calibrate/{comparison}")


use rule evaluate as control_evaluate with:
    input:
        selection=control.selection,
        calibration=control.calibration,
        corpus=control.corpus,
    output:
        metrics=report(control.metrics, caption="../report/control.rst", category="Controls"),
        scores=control.scores,
    log:
        out.log("control_evaluate/{comparison}"),
    benchmark:
        out.benchmark("control_evaluate/{comparison}")
