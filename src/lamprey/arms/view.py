"""Decides what an arm sees, and hides what would give the class away.

That is a read's tRNA, its adapter, or its modified neighbours. A transcript made in vitro with a
modified nucleotide has it at every such base, but a cell modifies one. A model that saw the
neighbours would miss that lone site, and call the plain bases beside it.
"""

import numpy as np

from lamprey.arms.trained import CONFIG_FILE, ArmConfig
from lamprey.common.arrays import Array, spread_out
from lamprey.common.messages import listing, warn
from lamprey.corpus.baseline import measured_channels
from lamprey.corpus.chunks import base_codes
from lamprey.corpus.comparison import ComparisonRows
from lamprey.corpus.model_inputs import Segmentation, resolve_view
from lamprey.corpus.split import TRAIN
from lamprey.corpus.store import TensorCorpus
from lamprey.corpus.trnas import TrnaRows
from lamprey.errors import LampreyError
from lamprey.settings.chunks import (
    BASE_CHANNELS,
    CHANNELS,
    CONTEXT,
    KMER_FLANK,
    REFINED,
    UNKNOWN_BASE,
)
from lamprey.settings.training import Arm, ArmAugment, AugmentConfig, require_network_folder
from lamprey.settings.view import CLOSE_REACH, View, ViewSettings

# Classes differ at a base if this share of one's chunks has another base than the other's.
LEAST_DIFFERENCE = 0.2
MOST_ROWS = 20_000
# Bases on each side that `dwell_mean` and its kin take in.
WINDOWED = {"dwell_mean": 2, "dwell_std": 2, "dwell_ratio": 2}
# A window of signal ends where at most this share of chunks has gone too far.
FASTEST_SHARE = 0.002

# A model of such transcripts sees the features of this many bases on each side of its site.
OWN_REACH = 3
LEVEL_CHANNELS = ("kmer_expected", "level_mean", "level_median")
# About a fifth of all sites have no base of their kind within that reach.
CROWDED_WEIGHT = 0.25
# Bases at these distances from the site are tested as if they were sites.
NEIGHBOURS = (-5, -4, 4, 5)
MOST_TESTED_ROWS = 8_000
# With fewer distinct sites, a neighbour's base cannot be told from its place.
FEWEST_CONTEXTS = 50
# As shares of the classes' distance at the site: what neighbours of the site's kind must reach,
# and by how much they must exceed the other neighbours.
LEAST_LIKENESS, LEAST_EXCESS = 0.75, 0.1
RIDGE = 0.1
# Error rates are measured on the lone sites, if each class has this many.
FEWEST_LONE_ROWS = 200


def arm_view(arm: Arm, comparison: ComparisonRows) -> View:
    corpus = comparison.corpus
    view = resolve_view(_view_settings(arm), arm.info.inputs, corpus)
    # A cnn whose features name their bases gains nothing from far signal.
    is_window_open = arm.view.crop is None and not corpus.spec.window_bases
    if arm.model == "cnn" and view.has_base_channels and is_window_open:
        close = tuple(min(side, CLOSE_REACH) for side in view.window)
        view = view.model_copy(update={"window": close})
    difference = _first_adapter_difference(comparison)
    return view if difference is None else short_of(view, corpus, difference)


def _view_settings(arm: Arm) -> ViewSettings:
    """Returns the arm's settings. Features that it leaves unset are those of its `start_from`."""
    if not (folder := arm.network.start_from):
        return arm.view
    require_network_folder(folder)
    earlier = ArmConfig.load(folder / CONFIG_FILE).view
    features = {
        "use_channels": arm.view.use_channels or earlier.channels,
        "crop_bases": arm.view.crop_bases or earlier.feature_bases,
    }
    return arm.view.model_copy(update=features)


def for_baselines(arm: Arm, corpus: TensorCorpus) -> Arm:
    """Returns the arm with only the inputs from which a tRNA's baseline can be subtracted."""
    usable, named = measured_channels(corpus.spec), arm.view.use_channels
    if not (channels := tuple(name for name in usable if name in (named or usable))):
        raise LampreyError(
            f"{corpus}: each class sits on its own tRNAs, which only channels of current and dwell "
            "do not give away; prepare with level_mean and dwell_log, and use those"
        )
    model = arm.model if arm.info.inputs == ("features",) else "feature_net"
    lost = [name for name in named if name not in channels]
    lost += ["dwell_templates"] if arm.view.dwell_templates else []
    lost += ["raw signal", "sequence"] if model != arm.model and not arm.only_if_useful else []
    if lost:
        problem = f"{listing(lost)} would give the tRNA away"
        warn("telling_inputs", f"{problem}, so an arm is trained without them, as {model}")
    view = arm.view.model_copy(update={"use_channels": channels, "dwell_templates": None})
    unchanged = ArmAugment(**dict(AugmentConfig()))
    return arm.model_copy(update={"model": model, "view": view, "augment": unchanged})


def _first_adapter_difference(comparison: ComparisonRows) -> int | None:
    """Returns the first base after the site at which the compared reads' adapters differ."""
    corpus, sources = comparison.corpus, comparison.corpus.manifest.sources
    known = {(s.sample, n): text for s in sources for text, ns in s.adapters.items() for n in ns}
    if len(set(known.values())) < 2:
        return None
    groups = [np.flatnonzero(comparison.targets == at) for at in range(len(comparison.classes))]
    groups += [comparison.uncharged] if isinstance(comparison, TrnaRows) else []
    (samples, sample_names), (references, names) = map(corpus.table.codes, ("sample", "reference"))
    counts = np.zeros((len(groups), max(map(len, known.values())), UNKNOWN_BASE + 1))
    for of_group, rows in zip(counts, groups, strict=True):
        pairs, sizes = np.unique(np.c_[samples[rows], references[rows]], axis=0, return_counts=True)
        for (sample, name), chunks in zip(pairs, sizes, strict=True):
            adapter = known.get((sample_names[sample], names[name]), "")
            bases = base_codes(np.frombuffer(adapter.encode(), np.uint8))
            of_group[np.arange(len(bases)), bases] += chunks
    totals = counts[:, :, :UNKNOWN_BASE].sum(axis=2, keepdims=True)
    shares = counts[:, :, :UNKNOWN_BASE] / totals.clip(1)
    gaps = shares.max(axis=0) - np.where(totals > 0, shares, 1).min(axis=0)
    differing = np.flatnonzero(gaps.max(axis=1) >= LEAST_DIFFERENCE)
    return int(differing[0]) + 1 if len(differing) else None


def short_of(view: View, corpus: TensorCorpus, difference: int) -> View:
    """Crops the view to the bases whose current is unaffected by the one at `difference`."""
    problem = f"{corpus}: the classes' adapters differ from base {difference} after the site"
    table = corpus.spec.levels
    last = difference - 1 - max(CONTEXT, table.k - 1 - table.centre if table else 0)
    after = min(view.feature_bases[1], last - max(WINDOWED.get(n, 0) for n in view.channels))
    # Refinement moves a base's bounds by the levels that it expects of its neighbours.
    refined_last, channels = last - corpus.spec.refine_band, view.channels
    plain = tuple(name for name in channels if not CHANNELS[name].is_refined)
    if corpus.spec.refine or not plain:
        after = min(after, refined_last)
    elif after > refined_last:
        channels = plain
    if min(after, last - 1) < 0:
        raise LampreyError(
            f"{problem}, which the signal at the site itself shows, so a model would learn the "
            "adapter; train on samples with one adapter"
        )
    samples = view.window[1]
    if "signal" in view.inputs or view.seq_encoding == "signal_kmer":
        samples = min(samples, _samples_before(corpus, last + 1, problem))
    if (after, samples, channels) == (view.feature_bases[1], view.window[1], view.channels):
        return view
    warn("adapters_differ", f"{problem}, so the arms see only what cannot feel that")
    width = view.feature_bases[0] + after + 1
    templates = tuple(t.model_copy(update={"dwell": t.dwell[:width]}) for t in view.templates)
    cropped = {"feature_bases": (view.feature_bases[0], after), "window": (view.window[0], samples)}
    return view.model_copy(update=cropped | {"templates": templates, "channels": channels})


def _samples_before(corpus: TensorCorpus, base: int, problem: str) -> int:
    """Returns how many samples after the focus lie before this base, in all but the fastest."""
    if corpus.mapped_count < len(corpus) or corpus.spec.window_bases:
        raise LampreyError(
            f"{problem}, and this arm's raw signal cannot be cropped short of that; prepare with "
            "maps and without window_bases, or train arms that take only features"
        )
    chunks = corpus.chunks.take(spread_out(np.arange(len(corpus)), MOST_ROWS))
    reaches = Segmentation.of(chunks).bound_at(np.array(base)) - chunks.focus[:, 1].astype(int)
    return max(int(np.quantile(reaches, FASTEST_SHARE)), 1)


def has_modified_neighbours(comparison: ComparisonRows) -> bool:
    """Tells whether the training reads' classes differ at every base of the site's kind."""
    spec, rows = (
        comparison.corpus.spec,
        comparison.thinned(comparison.rows(TRAIN), MOST_TESTED_ROWS),
    )
    kmers, (before, after) = comparison.corpus.chunks.kmer[rows], spec.feature_bases
    shifts = [shift for shift in NEIGHBOURS if -before < shift < after]
    measured = [at for at, name in enumerate(spec.channels) if CHANNELS[name].source != "sequence"]
    if not (shifts and measured and before and after):
        return False
    if len(np.unique(kmers, axis=0)) < FEWEST_CONTEXTS:
        return False
    features = comparison.corpus.chunks.features[rows][:, measured].astype(float)
    around = np.stack([features[:, :, before + at - 1 : before + at + 2] for at in (0, *shifts)])
    around = around.reshape(len(around), len(rows), -1)
    is_like = (kmers[:, KMER_FLANK + np.array(shifts)] == kmers[:, [KMER_FLANK]]).T
    targets = comparison.targets[rows]
    return any(
        _neighbours_differ(around, is_like, targets == 0, targets == other)
        for other in range(1, len(comparison.classes))
    )


def blind_view(view: View) -> View:
    """Returns a view that hides far bases, and which of the near ones are of the site's kind.

    A model that knew would expect those to be modified too, and count each plain one against the
    site. Levels are shown only as their difference from the expected, for they tell the bases.
    """
    hidden = {*BASE_CHANNELS, *LEVEL_CHANNELS, *(REFINED + name for name in LEVEL_CHANNELS)}
    has_residuals = any("residual" in name for name in view.channels)
    kept = set(view.channels) - (hidden if has_residuals else set(BASE_CHANNELS))
    changes = {
        "feature_bases": tuple(min(side, OWN_REACH) for side in view.feature_bases),
        "channels": tuple(name for name in view.channels if name in kept),
        "inputs": tuple(kind for kind in view.inputs if kind != "sequence"),
        "seq_encoding": None,
    }
    return view.model_copy(update=changes)


def training_weights(kmers: Array) -> Array:
    """Returns weights under which the lone sites count about as much as all the others."""
    return np.where(_is_lone(kmers, OWN_REACH), 1, CROWDED_WEIGHT).astype(np.float32)


def lone_rows(comparison: ComparisonRows, rows: Array, logits: Array) -> Array:
    """Marks the rows on which to measure error rates: those that are like a cell's.

    They are the modified classes' lone sites, and all of the class that neighbours help least.
    """
    if has_modified_neighbours(comparison):
        kmers, targets = comparison.corpus.chunks.kmer[rows], comparison.targets[rows]
        own = logits[np.arange(len(rows)), targets] - logits.mean(axis=1)
        for reach in range(OWN_REACH, 0, -1):
            is_lone = _is_lone(kmers, reach)
            if (counts := comparison.counts(rows[is_lone])).min() >= FEWEST_LONE_ROWS:
                overall = np.bincount(targets, own) / comparison.counts(rows)
                gains = overall - np.bincount(targets, own * is_lone) / counts
                return is_lone | (targets == gains.argmin())
    return np.ones(len(rows), bool)


def _is_lone(kmers: Array, reach: int) -> Array:
    near = kmers[:, KMER_FLANK - reach : KMER_FLANK + reach + 1]
    return (near == kmers[:, [KMER_FLANK]]).sum(axis=1) == 1


def _neighbours_differ(around: Array, is_like: Array, is_one: Array, is_other: Array) -> bool:
    """Learns how two classes differ at the site, and looks for that difference at its neighbours.

    `around` holds the features of three bases, as (the site and its neighbours, rows, features).
    """
    site = around[0] / (spread := around[0].std(axis=0) + 1e-6)
    within = (np.cov(site[is_one].T, bias=True) + np.cov(site[is_other].T, bias=True)) / 2
    difference = site[is_other].mean(axis=0) - site[is_one].mean(axis=0)
    direction = np.linalg.solve(within + RIDGE * np.eye(len(within)), difference)
    at_site, scores = difference @ direction, around[1:] @ (direction / spread)
    groups = [[kind & is_class for is_class in (is_one, is_other)] for kind in (is_like, ~is_like)]
    if not all(group.any() for pair in groups for group in pair):
        return False
    like, unlike = (scores[other].mean() - scores[one].mean() for one, other in groups)
    return bool(like > LEAST_LIKENESS * at_site and like - unlike > LEAST_EXCESS * at_site)
