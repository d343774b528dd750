"""Settings and records in plain words, for `inspect` and the report."""

from collections.abc import Mapping

from lamprey.arms.trained import ArmConfig
from lamprey.common.messages import listing
from lamprey.corpus.manifest import Manifest, Origin
from lamprey.model.metadata import ModelMetadata
from lamprey.settings.chunks import CHANNELS, ChunkSpec
from lamprey.settings.classes import Classes, described
from lamprey.settings.view import View

# A name and its value, in the order in which they are shown.
Facts = dict[str, str]

MASKS = {"before": "5′", "after": "3′"}


def percent(share: float) -> str:
    """Formats a share as a percentage, without rounding it to 0% or 100%."""
    if 0 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def points(share: float) -> str:
    """Formats a difference of shares in percentage points."""
    return f"{100 * share:+z.0f}".replace("-", "−")


def classes_text(classes: Classes) -> str:
    return ", ".join(described(classes))


def sites_text(made: Manifest | ArmConfig | ModelMetadata) -> str:
    """Describes sites in words. A motif is shown with its site in brackets."""
    marked = " or ".join(
        f"{bases[:at]}[{bases[at : at + 1]}]{bases[at + 1 :]} (offset {at})"
        for bases, at in made.motifs
    )
    if made.listed_sites:
        return f"{marked}, at listed positions" if marked else "listed positions"
    return marked or "not recorded"


def by_name(values: Mapping[str, float], form: str) -> str:
    return ", ".join(f"{name} {value:{form}}" for name, value in values.items())


def origin_facts(origin: Origin, spec: ChunkSpec) -> Facts:
    return {
        "chemistry": str(origin.chemistry or f"{spec.molecule.upper()} (pore not recorded)"),
        "basecaller": ", ".join(origin.basecallers) or "not recorded",
    }


def spec_facts(spec: ChunkSpec) -> Facts:
    window = "{} samples before and {} after".format(*spec.window)
    window += f" the {spec.justify} of the site's base"
    if spec.window_bases:
        window += ", fitted from {} bases before and {} after".format(*spec.window_bases)
    scaling: str = spec.normalisation
    if scaling == "pa":
        scaling += f" (less {spec.pa_shift:g} pA, over {spec.pa_scale:g} pA)"
    table = spec.levels
    return {
        "cut by": spec.cut_by,
        "anchoring": spec.anchor,
        "window": window,
        "signal": "signal and residual" if spec.signal_residual else "one channel",
        "normalisation": scaling,
        "level table": f"{table.k}-mers, centre {table.centre}" if table else "none",
        "refined map": _refined_text(spec),
        "features": f"{', '.join(spec.channels)}; {_span(spec.feature_bases)}",
    }


def _refined_text(spec: ChunkSpec) -> str:
    if spec.refine:
        return "yes"
    has_both = any(CHANNELS[name].is_refined for name in spec.channels)
    return "for the refined channels, beside the basecaller's moves" if has_both else "no"


def split_text(manifest: Manifest) -> str:
    split = manifest.split
    if not split:
        return "none yet; merge makes it"
    folds = f"cross-validated in {manifest.cv_folds} folds"
    if manifest.is_pooled:
        return f"by {split.by}, all {folds}, seed {manifest.seed}"
    test = f"{split.test_fraction:.0%} for the test"
    if split.folds:
        test = f"fold {split.test_fold} of {split.folds} for the test"
    if split.test_runs:
        test = f"runs {listing(split.test_runs)} for the test"
    validation = folds if manifest.cv_folds else f"{split.val_fraction:.0%} for validation"
    return f"by {split.by}, {validation}, {test}, seed {manifest.seed}"


def view_text(view: View) -> str:
    parts = {
        "signal": "signal from −{} to +{} samples".format(*view.window),
        "sequence": f"sequence as {view.seq_encoding}",
        "features": f"{listing(view.feature_names, 20)} of {_span(view.feature_bases)}",
    }
    masked = [f"bases {MASKS[view.mask]} of the site hidden"] if view.mask in MASKS else []
    return "; ".join([*(parts[kind] for kind in view.inputs), *masked])


def _span(bases: tuple[int, int]) -> str:
    return "bases −{} to +{}".format(*bases)
