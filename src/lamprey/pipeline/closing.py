"""A run's closing message: what was found, or what failed."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path

from lamprey.common.messages import listing
from lamprey.corpus.fates import Fates
from lamprey.corpus.manifest import MANIFEST_FILE, Manifest
from lamprey.dorado.requirements import LOWEST_VERSION
from lamprey.evaluate.validation import ScoredValidation, Validation, load_validation
from lamprey.model.runtime import read_metadata
from lamprey.model.verdict import Verdict, VerdictFile
from lamprey.pipeline.layout import Layout, filled, fixed_part
from lamprey.pipeline.plan import Plan
from lamprey.pipeline.rules import Job
from lamprey.quantify.record import Quantified, SitesRecord
from lamprey.scan.record import ScanRecord
from lamprey.settings.scan import BED_FILE, RECORD_FILE

MOST_LISTED = 10
LOG_TAIL_BYTES = 20_000
# A sample is named if this share of its reads with a site failed.
MANY_FAILED = 0.1


def success_message(plan: Plan, has_new_report: bool) -> str:
    out = Layout(plan.config.outdir.absolute())
    if not has_new_report:
        return f"The chosen targets are done, in {out.root}."
    scans = _scans(plan, out)
    lines = ["Done."]
    lines += _first(f"{name}: {scan.finding()}" for name, scan in scans.items())
    lines += _first(_findings(plan, out), out.table)
    lines += _first(_given_verdicts(plan))
    lines += _failed_reads(_sample_fates(plan, out, scans.values()))
    if scans:
        lines.append(f"Scans:       {fixed_part(out.scan)}")
    if plan.trains:
        lines.append(f"Models:      {out.model.format(comparison='*')}")
    if plan.config.dorado:
        lines.append(f"For Dorado:  {out.dorado_folder.format(comparison='*')}")
        lines += _first(_for_dorado(name, out) for name in plan.comparisons)
    if plan.predicted:
        lines.append(f"Predictions: {fixed_part(out.predictions)}")
        lines += _tables(out)
    if plan.with_background:
        lines += [f"Sites:       {out.sites}", *_first(_claims(out), out.sites)]
    lines += _first(plan.warnings, prefix="warning: ")
    lines.append(f"Report:      {out.report}")
    if scans and not plan.trains:
        name, scan = next(iter(scans.items()))
        lines.append(scan.next_step(filled(out.scan, comparison=name) / BED_FILE))
    return "\n".join(lines)


def _tables(out: Layout) -> Iterator[str]:
    """Names quantify's tables, each with what was found and withheld in it."""
    counts = Quantified.load(Path(out.counts))
    tables = [
        (True, f"Fractions:   {out.fractions}", counts.fraction_lines()),
        (counts.differences, f"Differences: {out.differences}", counts.difference_lines()),
        (counts.families, f"Families:    {out.families}", counts.family_lines()),
        (counts.linkage, f"Linkage:     {out.linkage}", counts.linkage_lines()),
    ]
    for title, found in ((title, found) for is_made, title, found in tables if is_made):
        yield title
        yield from _first(found, out.counts)


def _claims(out: Layout) -> Iterator[str]:
    found = SitesRecord.load(Path(out.sites_record))
    for each in found.samples:
        yield f"{each.name}: {each.finding(found.max_q)}"
        yield from each.withheld()


def _sample_fates(
    plan: Plan, out: Layout, scans: Iterable[ScanRecord]
) -> Iterator[tuple[str, Fates]]:
    """Yields each labelled sample's fates, and each called one's under every model."""
    for scan in scans:
        yield from ((name, Fates.total([sample])) for name, sample in scan.samples.items())
    sources = Manifest.load(Path(out.corpus, MANIFEST_FILE)).sources if plan.trains else ()
    for name in dict.fromkeys(source.sample for source in sources):
        yield name, Fates.total(source for source in sources if source.sample == name)
    for name, model in product(plan.predicted, plan.callers):
        yield name, Fates.load(filled(out.call_fates, sample=name, model=model))


def _failed_reads(samples: Iterable[tuple[str, Fates]]) -> list[str]:
    """Names each sample that lost many reads, once and the worst first."""
    shares = ((f.failed / (f.failed + f.fates["extracted"]), n, f) for n, f in samples if f.failed)
    lines: dict[str, str] = {}
    for share, name, fates in sorted(shares, key=lambda found: -found[0]):
        if share >= MANY_FAILED:
            text = f"{share:.0%} of its reads failed ({fates.failed:,}); {fates.main_failure()}"
            lines.setdefault(name, f"sample {name}: {text}")
    return _first(lines.values())


def _scans(plan: Plan, out: Layout) -> dict[str, ScanRecord]:
    """Returns each comparison's scan, those with the most peaks first."""
    found = {n: ScanRecord.load(filled(out.scan, comparison=n) / RECORD_FILE) for n in plan.scans}
    return dict(sorted(found.items(), key=lambda item: -item[1].peaks))


def _findings(plan: Plan, out: Layout) -> Iterator[str]:
    for name in plan.comparisons:
        verdict = VerdictFile.load(filled(out.verdict, comparison=name))
        text = f"{name}: test AUROC {verdict.auroc:.3f}"
        if verdict.control_auroc is not None:
            text += f", {verdict.control_auroc:.3f} at the control sites"
        yield f"{text}; evidence: {_evidence(verdict)}"
    for name in plan.callers if plan.validated else ():
        yield _validated(load_validation(filled(out.validation, model=name)))


def _evidence(verdict: Verdict) -> str:
    """Returns the verdict in brief. The word `none` has no caveat, so it gets its reasons."""
    if verdict.word != "none":
        return verdict.in_brief()
    return " ".join(["none.", verdict.headline, *verdict.reasons])


def _given_verdicts(plan: Plan) -> Iterator[str]:
    """Yields the poor verdicts of the models that the config names."""
    for path in plan.config.model:
        metadata = read_metadata(path)
        if metadata.verdict and not metadata.verdict.is_usable:
            yield f"{metadata.name}: the model's own evidence: {_evidence(metadata.verdict)}"


def _for_dorado(name: str, out: Layout) -> str:
    verdict = VerdictFile.load(filled(out.dorado.verdict, comparison=name))
    loads = filled(f"{out.dorado_folder}/config.toml", comparison=name).exists()
    use = f"for Dorado {LOWEST_VERSION} or later" if loads else "withheld from Dorado"
    return f"{name}: test AUROC {verdict.auroc:.3f}; {use}; evidence: {_evidence(verdict)}"


def _validated(found: Validation) -> str:
    crossed = f"; it was {found.across_chemistries}" if found.across_chemistries else ""
    if not isinstance(found, ScoredValidation):
        shares = [(s.sample, s.right_share) for s in found.samples if s.right_share is not None]
        wrong = listing(f"{1 - share:.1%} of {name}" for name, share in shares) or "not known"
        return f"{found.model}: no score without two classes; false calls: {wrong}{crossed}"
    tested = f"{found.test_metrics.auroc:.3f} in its own test"
    return f"{found.model}: AUROC {found.auroc:.3f} on the labelled samples, and {tested}{crossed}"


def failure_message(failed: Sequence[Job]) -> str:
    if not failed:
        return "The run was stopped. Run the same command again to go on from here."
    blocks = _first(map(_describe, failed), "Snakemake's log", prefix="")
    ending = "Finished results are kept. Mend the cause and run the same command again."
    return "\n".join([*blocks, ending])


def _describe(job: Job) -> str:
    which, log = f" for {', '.join(job.wildcards)}" if job.wildcards else "", Path(job.log)
    cause = _cause(log).replace("\n", "\n         ")
    return f"Rule {job.rule} failed{which}.\n  cause: {cause}\n  log:   {log.absolute()}"


def _cause(log: Path) -> str:
    text = "\n" + log.read_bytes()[-LOG_TAIL_BYTES:].decode(errors="replace").strip()
    if "\nerror: " in text:
        return "\n".join(text.rsplit("\nerror: ", 1)[1].splitlines()[:MOST_LISTED])
    if "\nTraceback (most recent call last)" in text or ": error: " in text:
        return text.splitlines()[-1]
    if text.strip():
        return "it was killed and left no message: by you, or most often for lack of memory or time"
    return (
        "it was killed or refused, and its log is empty; Snakemake's messages above say which.\n"
        "A killed job most often lacked memory or time. If Slurm refused it, check account,\n"
        "partition, gpus, max_hours and max_memory_gb under cluster"
    )


def _first(found: Iterable[str], where_else: str = "the report", prefix: str = "  ") -> list[str]:
    lines = [prefix + line for line in found]
    more = len(lines) - MOST_LISTED
    return lines[:MOST_LISTED] + ([f"  and {more} more; see {where_else}"] if more > 0 else [])
