# What holds for every rule above: which results are stale, and what a run does as it starts and ends.
#
# A job's recipe is its command, its params, and the names of its files. A result of another recipe
# is made again, whatever Snakemake remembers and whichever rerun triggers are on.

from contextlib import ExitStack

from lamprey.pipeline import launch
from lamprey.pipeline.closing import Failure, failure_message, say_last, success_message
from lamprey.pipeline.indexes import touch_indexes
from lamprey.pipeline.recipes import Step, recipe_of

# A Snakefile that includes this workflow keeps its own rules to itself.
our_rules = {rule.name: rule for rule in workflow.rules if rule.name not in earlier_rules}


def step_of(job):
    recipe = recipe_of(job.rule.shellcmd, list(job.params), set(job.input), set(job.output))
    notes = [*job.log, *filter(None, [job.benchmark])]
    return Step(recipe, tuple(map(str, job.output)), tuple(map(str, notes)))


def steps_of(some_jobs):
    return {job: step_of(job) for job in some_jobs if job.rule.name in our_rules and job.output}


def wanted_files():
    """The files of all the jobs that lead to the report, also where this run stops earlier."""
    wanted = {str(path) for job in workflow.dag.jobs for path in job.products()}
    pending = results_through("report")
    while pending:
        if (path := str(pending.pop())) in wanted:
            continue
        wanted.add(path)
        for maker in (maker for maker in our_rules.values() if maker.is_producer(path)):
            wildcards = maker.get_wildcards(path)
            wanted.update(str(product.apply_wildcards(wildcards)) for product in maker.products())
            pending += maker.expand_input(wildcards)[0]
    return wanted


def force_stale_jobs():
    dag = workflow.dag
    stale = launch.stale_jobs(plan, steps_of(dag.jobs))
    asked = [
        job for job in dag.jobs if job.rule in dag.forcerules or dag.forcefiles & {*job.output}
    ]
    if not stale and not asked:
        return
    for job in [*stale, *asked]:
        dag.forcefiles.update(job.output)
        # Snakemake passes over even a forced job that follows a rerun through `ancient` alone.
        for path in job.input:
            path.flags.pop("ancient", None)
    workflow.async_run(dag.update_needrun())
    if stale:
        rules = ", ".join(sorted({job.rule.name for job in stale}))
        logger.info(f"Made with other settings or files, and so forced: results of {rules}.")


def build_dag_with_recipes(build_dag=workflow._build_dag):
    build_dag()
    force_stale_jobs()
    if workflow.dryrun and any(workflow.dag.needrun_jobs()):
        launch.announce_superseded(plan, wanted_files())


# Snakemake has no hook between finding the jobs and choosing those to run.
if workflow.is_main_process:
    workflow._build_dag = build_dag_with_recipes

this_run = ExitStack()
# What the executor said of each failed job, by the job's number.
executor_messages = {}


def note_failure(record):
    if getattr(record, "rule_msg", None) and record.levelname == "ERROR":
        executor_messages[record.jobid] = record.rule_msg
    return True


def end_run():
    logger.removeFilter(note_failure)
    with this_run:
        touch_indexes(path for job in workflow.dag.finished_jobs for path in job.output)
        launch.end_run(plan, steps_of(workflow.dag.finished_jobs).values())


onstart:
    logger.addFilter(note_failure)
    steps = steps_of(workflow.dag.needrun_jobs()).values()
    this_run.push(launch.start_run(plan, steps, wanted_files()))


onsuccess:
    end_run()
    has_report = any(job.rule.name == "report" for job in workflow.dag.finished_jobs)
    say_last(success_message(plan, has_report))


onerror:
    end_run()
    failures = [
        Failure(
            job.name,
            tuple(job.wildcards),
            Path(job.log[0]) if job.log else None,
            executor_messages.get(job.jobid, ""),
        )
        for failed in workflow.scheduler.failed
        for job in (failed.jobs if failed.is_group() else [failed])
    ]
    say_last(failure_message(failures))
