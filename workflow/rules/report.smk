# The report.


rule report:
    input:
        expand(out.check, sample=jobs.samples),
        for_comparisons([out.metrics, out.verdict, out.model]),
        for_comparisons(control_results) if plan.trains else [],
        for_comparisons(dorado_results),
        for_predicted(prediction_files),
        quantified.values(),
        scan_results,
        validations,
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
        order=[sample.name for sample in plan.called],
        version=1,
    shell:
        "lamprey report {params.results:q} --out {output.html:q} --out-table {output.table:q}"
        " &> {log:q}"
