# The report, and what a run says as it starts and ends.

from lamprey.pipeline.closing import Failure, failure_message, say_last, success_message
from lamprey.pipeline.launch import start_run


rule report:
    input:
        expand(out.check, sample=jobs.samples),
        for_comparisons([out.metrics, out.model]),
        for_comparisons(out.control.metrics) if plan.has_control else [],
        for_predicted(prediction_files),
    output:
        html=report(out.report, caption="../report/report.rst", category="Report"),
        table=report(out.table, caption="../report/comparisons.rst", category="Report"),
    log:
        out.log("report"),
    benchmark:
        out.benchmark("report")
    resources:
        **request("report", lambda wildcards, input: costs.gigabytes([Path(out.corpus)])),
    params:
        results=lambda wildcards, output: str(Path(output.html).parent),
        version=1,
    shell:
        "lamprey report {params.results:q} --out {output.html:q} --out-table {output.table:q}"
        " &> {log:q}"


onstart:
    start_run(plan)


onsuccess:
    has_report = any(job.rule.name == "report" for job in workflow.dag.finished_jobs)
    say_last(success_message(plan, has_report))


onerror:
    failures = [
        Failure(job.name, tuple(job.wildcards), Path(job.log[0]) if job.log else None)
        for failed in workflow.scheduler.failed
        for job in (failed.jobs if failed.is_group() else [failed])
    ]
    say_last(failure_message(failures))
