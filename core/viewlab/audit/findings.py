"""`Audit`: the result of an audit, with its tables and summary. This module imports no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from viewlab.errors import DataError
from viewlab.text import format_count, format_list

DEFAULT_FDR = 0.05  # the false discovery rate
MIN_AUDIT_SAMPLES = 20  # to estimate the null distribution
NOISY, FLAT, MISMATCH, WRONG_LABEL = range(4)  # indices into ISSUE_TYPES
ISSUE_TYPES = ("too noisy", "too flat", "not this sample's", "wrong label")
NO_ISSUE, NOT_AUDITED = "nothing suspect", "not audited"
ALL_VIEWS = -1  # the view index of a pair that is a duplicate in all views together
# A swapped view needs about this z-score to rank above most sound views, and to be flagged.
MIN_RANKED_SWAP_Z, MIN_FLAGGED_SWAP_Z = 1.75, 5
ARRAY_KEY_PREFIX = "audit_"  # of the audit's arrays in a stored run
MAX_SUMMARY_FINDINGS = 4
# The test statistics, in the order of the last axis of `Audit.z_scores`.
STATISTIC_NAMES = ("size", "spread", "energy", "detail", "roughness", "unexplained", "disagreement")


def reject_benjamini_hochberg(p_values: np.ndarray, fdr: float) -> np.ndarray:
    """Return the mask of the `p_values` that Benjamini and Hochberg's procedure rejects at `fdr`.

    A NaN is not counted as a test, and is never rejected.
    """
    from scipy.stats import false_discovery_control

    is_tested, is_rejected = ~np.isnan(p_values), np.zeros(p_values.shape, bool)
    is_rejected[is_tested] = false_discovery_control(p_values[is_tested]) <= fdr
    return is_rejected


def build_masked_column(mask: np.ndarray, values: np.ndarray) -> pd.Series:
    """Return `values` as a column of objects, with NaN where `mask` is false."""
    return pd.Series(values, dtype=object).where(mask)


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The p-value and the most likely issue of each view and label of each sample.

    Attributes
    ----------
    ids : ndarray of shape (n_samples,)
        The sample IDs.
    views : list of str
        The names of the views.
    p_values : ndarray of shape (n_samples, n_views)
        Small where a sample's view is anomalous, and NaN where it is missing.
    problems : ndarray of shape (n_samples, n_views)
        The most likely issue, as an index into `ISSUE_TYPES`.
    partners : ndarray of shape (n_samples, n_views)
        The row of the sample that the view probably belongs to, or -1.
    z_scores : ndarray of shape (n_samples, n_views, 7)
        The robust z-score of each statistic in `STATISTIC_NAMES`.
    label_p_values : ndarray of shape (n_samples,) or None
        Small where the label is probably wrong. None if the labels were not tested.
    suggested_labels : ndarray of shape (n_samples,) or None
        The class that the other samples predict, as a string.
    rate : float
        The false discovery rate of `flagged` and `label_flagged`.
    significance_level : float or None
        If set, a view is flagged if its p-value is at most this, regardless of the other samples.
    is_tested, is_constant : ndarray of shape (n_views,) or None
        Whether the view has enough distinct rows to be tested, and whether it has only one.
    swap_z : ndarray of shape (n_views,) or None
        The median `disagreement` of a view from another sample: the power of the mismatch test.
    swap_fraction : ndarray of shape (n_views,) or None
        The estimated fraction of swapped views that have no flag; 0 unless it is clearly large.
    duplicate_pairs : ndarray of shape (n_pairs, 3) or None
        The two rows of each pair of near duplicates, and their view index or `ALL_VIEWS`.
    duplicate_similarity : ndarray of shape (n_pairs,) or None
        The similarity of each pair. These last six are None in an audit of release 0.2.0.
    """

    ids: np.ndarray
    views: list[str]
    # The names of the following arrays are keys in stored runs, after `ARRAY_KEY_PREFIX`.
    p_values: np.ndarray
    problems: np.ndarray
    partners: np.ndarray
    z_scores: np.ndarray
    label_p_values: np.ndarray | None = None
    suggested_labels: np.ndarray | None = None
    is_tested: np.ndarray | None = None
    is_constant: np.ndarray | None = None
    swap_z: np.ndarray | None = None
    swap_fraction: np.ndarray | None = None
    duplicate_pairs: np.ndarray | None = None
    duplicate_similarity: np.ndarray | None = None
    rate: float = DEFAULT_FDR
    significance_level: float | None = None

    @classmethod
    def from_arrays(
        cls, ids: np.ndarray, views: Sequence[str], arrays: Mapping[str, np.ndarray]
    ) -> "Audit | None":
        """Return the audit that is stored in a run's `arrays`, or None if there is none."""
        audit_arrays: dict[str, Any] = {
            key.removeprefix(ARRAY_KEY_PREFIX): array
            for key, array in arrays.items()
            if key.startswith(ARRAY_KEY_PREFIX)
        }
        return cls(ids, list(views), **audit_arrays) if audit_arrays else None

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays that a run stores, by key."""
        return {
            ARRAY_KEY_PREFIX + field.name: array
            for field in fields(self)
            if field.name != "ids" and isinstance(array := getattr(self, field.name), np.ndarray)
        }

    @cached_property
    def flagged(self) -> np.ndarray:
        """The mask, of shape (n_samples, n_views), of the anomalous views at the FDR `rate`."""
        if self.significance_level is not None:
            return self.p_values <= self.significance_level
        return reject_benjamini_hochberg(self.p_values, self.rate)

    @cached_property
    def label_flagged(self) -> np.ndarray:
        """The mask, of shape (n_samples,), of the wrong labels at the FDR `rate`."""
        if self.label_p_values is None:
            return np.zeros(len(self.ids), bool)
        return reject_benjamini_hochberg(self.label_p_values, self.rate)

    @cached_property
    def primary_issue_types(self) -> pd.Categorical:
        """The `problem` column of `table`, in the original order of the samples."""
        issue_types = self.table()["problem"].sort_index()
        return pd.Categorical(issue_types.replace(NOT_AUDITED, NO_ISSUE), [NO_ISSUE, *ISSUE_TYPES])

    @cached_property
    def _tested_mask(self) -> np.ndarray:
        """The mask, of shape (n_samples, n_views), of the views that are present and tested."""
        return ~np.isnan(self.p_values) & (True if self.is_tested is None else self.is_tested)

    def table(self) -> pd.DataFrame:
        """Return the most significant finding of each sample, the most anomalous sample first.

        Returns
        -------
        DataFrame with n_samples rows
            The index is the sample's row in the data. The columns are `sample`, `view` (or
            "(label)"), `problem`, `p`, `partner`, `flagged`, `also flagged` and, if the labels
            were tested, `likely class`.
        """
        sample_count, view_count = self.p_values.shape
        label_p_values = self.label_p_values
        if label_p_values is None:
            label_p_values = np.full(sample_count, np.nan)
        # The label is treated as one more view, in the last column.
        column_names = np.array([*self.views, "(label)"], object)
        column_indices = np.arange(view_count + 1)
        p_values = np.c_[self.p_values, label_p_values]
        flagged = np.c_[self.flagged, self.label_flagged]
        issue_codes = np.c_[self.problems, np.full(sample_count, WRONG_LABEL)]
        best_matches = np.c_[self.partners, np.full(sample_count, -1)]
        # Flagged findings sort first. An unflagged label sorts last, because a faulty view also
        # makes the label look wrong.
        is_unflagged_label = (column_indices == view_count) & ~flagged
        sort_keys = np.nan_to_num(p_values, nan=2) + 2 * ~flagged + 2 * is_unflagged_label
        primary_columns = sort_keys.argmin(axis=1)
        primary_index = np.arange(sample_count), primary_columns

        is_flagged = flagged[primary_index]
        best_match = np.where(is_flagged, best_matches[primary_index], -1)
        issue_types = np.array(ISSUE_TYPES)[issue_codes[primary_index]]
        secondary_mask = flagged & (column_indices != primary_columns[:, None])
        has_secondary = secondary_mask.any(axis=1)
        secondary_names = np.full(sample_count, np.nan, object)
        secondary_names[has_secondary] = [
            ", ".join(column_names[mask]) for mask in secondary_mask[has_secondary]
        ]
        is_audited = self._tested_mask.any(axis=1) | is_flagged
        issue_types = np.where(is_flagged, issue_types, np.where(is_audited, NO_ISSUE, NOT_AUDITED))
        columns = {
            "sample": self.ids,
            "view": column_names[primary_columns],
            "problem": issue_types,
            "p": p_values[primary_index],
            "partner": build_masked_column(best_match >= 0, self.ids[best_match]),
            "flagged": is_flagged,
            "also flagged": secondary_names,
        }
        if self.suggested_labels is not None:
            columns["likely class"] = build_masked_column(self.label_flagged, self.suggested_labels)
        return pd.DataFrame(columns).iloc[np.argsort(sort_keys[primary_index], kind="stable")]

    def evidence(self, row: int) -> pd.DataFrame:
        """Return the finding and the z-scores of each view of one sample.

        Parameters
        ----------
        row : int
            The sample's row in the data.

        Returns
        -------
        DataFrame with n_views rows
            The columns are `view`, `problem`, `p`, `partner` and `STATISTIC_NAMES`.
        """
        is_present, is_flagged = ~np.isnan(self.p_values[row]), self.flagged[row]
        issue_types = np.where(is_flagged, np.array(ISSUE_TYPES)[self.problems[row]], NO_ISSUE)
        issue_types = np.where(self._tested_mask[row], issue_types, NOT_AUDITED)
        best_matches = np.where(is_flagged, self.partners[row], -1)
        columns = {
            "view": self.views,
            "problem": build_masked_column(is_present, issue_types),
            "p": self.p_values[row],
            "partner": build_masked_column(best_matches >= 0, self.ids[best_matches]),
        }
        z_scores = np.where(is_present[:, None], self.z_scores[row].astype(float), np.nan)
        return pd.DataFrame(columns | dict(zip(STATISTIC_NAMES, z_scores.T, strict=True)))

    def counts(self) -> pd.DataFrame:
        """Return the number of flagged samples for each view and issue type.

        Returns
        -------
        DataFrame with n_views rows
            The columns are `view` and the three issue types of a view.
        """
        flag_counts = {
            ISSUE_TYPES[code]: (self.flagged & (self.problems == code)).sum(axis=0)
            for code in (NOISY, FLAT, MISMATCH)
        }
        return pd.DataFrame({"view": self.views, **flag_counts})

    @property
    def has_duplicates(self) -> bool:
        """Whether the audit found any pair of near duplicates."""
        return self.duplicate_pairs is not None and len(self.duplicate_pairs) > 0

    def duplicates(self) -> pd.DataFrame:
        """Return the pairs of samples that are near duplicates, the most similar pair first.

        Returns
        -------
        DataFrame with a row for each pair and view
            The columns are `sample`, `other`, `view` and `similarity`. `view` is "(all)" if the
            samples are duplicates in all views together. `similarity` is 1 for equal values, and
            0 for values as distant as those of a random pair.

        Raises
        ------
        DataError
            If the audit was stored by a release that did not search for duplicates.
        """
        if self.duplicate_pairs is None:
            raise DataError(
                "This audit is from a release that did not search for near duplicates. "
                "Call viewlab.audit on its data."
            )
        rows, other_rows, view_indices = self.duplicate_pairs.T
        columns = {
            "sample": self.ids[rows],
            "other": self.ids[other_rows],
            "view": np.array([*self.views, "(all)"])[view_indices],
            "similarity": self.duplicate_similarity,
        }
        table = pd.DataFrame(columns)
        return table.sort_values("similarity", ascending=False, kind="stable", ignore_index=True)

    @property
    def is_conclusive(self) -> bool:
        """Whether no view is faulty as a whole, and a mismatch would be detected in some view."""
        if self.swap_z is None or self.is_constant is None or self.swap_fraction is None:
            return True
        is_faulty = self.is_constant | (self.swap_fraction > 0)
        return bool(self.swap_z.max() >= MIN_RANKED_SWAP_Z and not is_faulty.any())

    def summary(self) -> str:
        """Return the most frequent findings, and what the audit cannot detect, as text."""
        sentences = [
            self._describe_flags(),
            *self._describe_swap_fractions(),
            *self._describe_limits(),
        ]
        if self.duplicate_pairs is not None and len(self.duplicate_pairs):
            pair_count = len(np.unique(self.duplicate_pairs[:, :2], axis=0))
            sentences.append(f"It finds {format_count(pair_count, 'pair')} of near duplicates.")
        return " ".join(sentences)

    def _describe_flags(self) -> str:
        scope = (
            f"{format_count(len(self.ids), 'sample')}, at a false discovery rate of {self.rate:.0%}"
        )
        flagged_count = (self.flagged.any(axis=1) | self.label_flagged).sum()
        if not flagged_count:
            opening = "Nothing suspect in" if self.is_conclusive else "The audit flags none of"
            return f"{opening} {scope}."
        counts = self.counts().set_index("view").stack()
        counts = counts[counts > 0].sort_values(ascending=False, kind="stable")
        clauses = [
            f"{view} is {issue_type} in {count:,}"
            for (view, issue_type), count in counts[:MAX_SUMMARY_FINDINGS].items()
        ]
        if len(counts) > MAX_SUMMARY_FINDINGS:
            clauses.append(format_count(counts[MAX_SUMMARY_FINDINGS:].sum(), "other finding"))
        if self.label_flagged.any():
            clauses.append(f"the label looks wrong in {self.label_flagged.sum():,}")
        return f"The audit flags {flagged_count:,} of {scope}. Of those, {'; '.join(clauses)}."

    def _describe_swap_fractions(self) -> list[str]:
        fractions = np.empty(0) if self.swap_fraction is None else self.swap_fraction
        return [
            f"About {fraction:.0%} of {view} disagrees with its samples as swapped views would."
            for view, fraction in zip(self.views, fractions, strict=False)
            if fraction > 0
        ][:MAX_SUMMARY_FINDINGS]

    def _describe_limits(self) -> list[str]:
        """Return a sentence for each kind of view in which some fault cannot be detected."""
        if self.is_tested is None or self.is_constant is None or self.swap_z is None:
            return []
        is_ranked = self.swap_z >= MIN_RANKED_SWAP_Z
        masks = {
            "The values of {} are constant: the same in every sample.": self.is_constant,
            "There are too few distinct rows to test {}.": ~self.is_tested & ~self.is_constant,
            "Mismatches cannot be detected in {}, which the other views predict too weakly.": (
                self.is_tested & ~is_ranked & is_ranked.any()
            ),
            "A mismatch in {} would rank high, but may not be flagged.": (
                is_ranked & (self.swap_z < MIN_FLAGGED_SWAP_Z)
            ),
        }
        sentences = [
            template.format(format_list(np.array(self.views)[mask], "view"))
            for template, mask in masks.items()
            if mask.any()
        ]
        if not is_ranked.any():
            cause = "the views predict each other too weakly, or the samples are too few"
            cause = cause if len(self.views) > 1 else "there is only one view"
            sentences.append(f"Mismatches cannot be detected, because {cause}.")
        return sentences

    def __repr__(self) -> str:
        return f"Audit({self.summary()})"
