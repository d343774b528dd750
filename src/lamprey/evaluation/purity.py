"""Allows for samples whose reads do not all have their label, and notices such samples."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lamprey.common.arrays import Array
from lamprey.corpus.comparison import ClassedRows
from lamprey.errors import LampreyError
from lamprey.settings.purity import AUTO, Purities, SamplePurity
from lamprey.stats.error_rates import Mixing
from lamprey.stats.mixtures import LabelGroups, fit_mixture, purity_interval
from lamprey.stats.proportions import Z

# An estimate whose interval is wider than this says little.
WIDEST_USEFUL_INTERVAL = 0.4
# A sample looks mixed below this estimate, if its interval also stays below the second.
MIXED_BELOW, SURELY_BELOW = 0.8, 0.95
MOST_SAMPLES_TESTED, FEWEST_READS_TESTED = 50, 20
# A label must hold this much more of its class than any other label does.
LEAST_CONTRAST = 0.04


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """Some rows of a comparison, with what is known of their samples' purity."""

    comparison: ClassedRows
    rows: Array
    stated: Purities

    @cached_property
    def groups(self) -> LabelGroups:
        """Groups the rows: first each class's pure ones, then each impure sample's by class."""
        classes, targets = len(self.comparison.classes), self._targets
        of_row, labels, purities = targets.astype(np.intp), list(range(classes)), [1.0] * classes
        for sample, label, places in self._impure():
            of_row[places] = len(labels)
            labels.append(label)
            purities.append(np.nan if self.stated[sample] == AUTO else float(self.stated[sample]))
        return LabelGroups(of_row, np.array(labels), np.array(purities), classes)

    @property
    def group_samples(self) -> list[str]:
        """Returns the sample of each group that follows the pure ones."""
        return [sample for sample, _, _ in self._impure()]

    def mixing(self) -> Array:
        """Returns each label's true share of each class."""
        self.require_distinct_labels()
        return self.groups.mixing()

    def require_distinct_labels(self) -> None:
        mixing, names = self.groups.mixing(), list(self.comparison.classes)
        elsewhere = (mixing - np.diag(mixing.diagonal())).max(axis=0)
        if (contrast := mixing.diagonal() - elsewhere).min() < LEAST_CONTRAST:
            raise LampreyError(
                f"at these purities, the reads labelled {names[contrast.argmin()]} hold no more of "
                "that class than the others do; check the sheet's purity column"
            )

    def purities(self, logits: Array) -> dict[str, SamplePurity]:
        """Returns the impure samples' purities. Those marked auto are estimated from the logits."""
        found, reads = {}, self.comparison.reads(self.rows).max() + 1
        for group, sample in enumerate(self.group_samples, self.groups.classes):
            found[sample] = SamplePurity(share=np.nan_to_num(self.groups.purities[group]))
            if self.stated[sample] == AUTO:
                share, low, high = purity_interval(logits, self.groups, group, reads)
                found[sample] = SamplePurity(share=share, interval=(low, high))
        return found

    def settled(self, purities: Mapping[str, SamplePurity]) -> "LabelledRows":
        shares = {sample: purity.share for sample, purity in purities.items()}
        return LabelledRows(self.comparison, self.rows, self.stated | shares)

    def with_errors(self, purities: Mapping[str, SamplePurity]) -> Mixing:
        """Returns the groups' shares, and how far an estimated purity leaves them uncertain."""
        groups, errors = self.groups, np.zeros(len(self.groups.labels))
        for group, sample in enumerate(self.group_samples, groups.classes):
            errors[group] = np.ptp(purities[sample].interval or (0, 0)) / (2 * Z)
        moved = replace(groups, purities=groups.purities + errors)
        return Mixing(groups.of_row, groups.shares, moved.shares - groups.shares)

    def mixture_warnings(self, logits: Array) -> list[str]:
        """Warns of samples that are taken for pure, but whose scores look like a mixture."""
        codes, samples = self._samples
        deepest = np.argsort(-np.bincount(codes), kind="stable")[:MOST_SAMPLES_TESTED]
        found = [
            self._as_mixture(logits, samples[code], label, places)
            for code in sorted(deepest.tolist())
            if samples[code] not in self.stated
            for label, places in self._by_class(codes == code)
        ]
        return [warning for warning in found if warning]

    def _as_mixture(self, logits: Array, sample: str, label: int, places: Array) -> str | None:
        """Tests a sample's rows against those of the class that they are most often taken for."""
        wins = np.bincount(logits[places].argmax(axis=1), minlength=self.groups.classes)
        wins[label] = -1
        other, names = int(wins.argmax()), list(self.comparison.classes)
        theirs = np.flatnonzero(self._targets == other)
        both, pure = np.r_[theirs, places], self.groups.shares[self.groups.of_row[theirs], other]
        of_row = np.repeat([0, 1], [len(theirs), len(places)])
        pair = LabelGroups(of_row, np.arange(2), np.array([pure.mean(), np.nan]), 2)
        scores, reads = logits[both][:, [other, label]], self.comparison.reads(self.rows[both])
        is_deep = len(np.unique(reads[of_row == 1])) >= FEWEST_READS_TESTED
        if not is_deep or fit_mixture(scores, pair).groups.purities[1] >= MIXED_BELOW:
            return None
        share, low, high = purity_interval(scores, pair, 1, reads.max() + 1)
        if high >= SURELY_BELOW:
            return None
        return (
            f"sample {sample} looks like a mixture: only about {share:.0%} of its reads "
            f"({low:.0%} to {high:.0%}) look like {names[label]} and the rest like {names[other]}, "
            f"so fractions of {names[label]} will come out too high; give its purity in the "
            "sheet, or auto"
        )

    @cached_property
    def _targets(self) -> Array:
        return self.comparison.targets[self.rows]

    @cached_property
    def _samples(self) -> tuple[Array, list[str]]:
        codes, names = self.comparison.table.codes("sample")
        return codes[self.rows], names

    def _impure(self) -> Iterator[tuple[str, int, Array]]:
        codes, samples = self._samples
        for code, sample in enumerate(samples):
            if self.stated.get(sample, 1) != 1:
                yield from ((sample, *group) for group in self._by_class(codes == code))

    def _by_class(self, is_taken: Array) -> Iterator[tuple[int, Array]]:
        for label in np.unique(self._targets[is_taken]).tolist():
            yield label, np.flatnonzero(is_taken & (self._targets == label))


def purity_warnings(purities: Mapping[str, SamplePurity], classes: int) -> list[str]:
    intervals = {name: purity.interval for name, purity in purities.items() if purity.interval}
    warnings = [
        f"the reads cannot tell how pure sample {name} is ({low:.0%} to {high:.0%}), so the scores "
        "and fractions are as uncertain; give its purity from another assay, or add reads"
        for name, (low, high) in intervals.items()
        if high - low > WIDEST_USEFUL_INTERVAL
    ]
    if purities and classes > 2:
        warnings.append(
            "an impure sample's other reads are taken to be of all other classes evenly; if they "
            "are of one, compare two classes at a time"
        )
    return warnings
