"""The accuracy that a batch annotation reaches without any feature."""

import numpy as np
import pandas as pd

from viewlab.analysis.confidence_intervals import is_above_chance
from viewlab.datasets.covariates import find_batch_columns

SIGNIFICANCE_LEVEL = 0.05


def describe_confounding(
    annotations: dict[str, np.ndarray],
    class_codes: np.ndarray,
    test_mask: np.ndarray,
    group_ids: np.ndarray,
) -> str:
    """Return a sentence for each batch annotation that predicts the test rows above chance."""
    sentences = []
    for name in find_batch_columns(annotations):
        batch_codes = pd.factorize(annotations[name], use_na_sentinel=False)[0]
        classes, test_groups = class_codes[test_mask], group_ids[test_mask]
        is_correct = _predict_majority(batch_codes, class_codes, group_ids, test_mask) == classes
        is_associated = _test_association(batch_codes, class_codes, group_ids) < SIGNIFICANCE_LEVEL
        if is_associated and is_above_chance(classes, is_correct, test_groups):
            sentences.append(
                f"The annotation {name} alone classifies {is_correct.mean():.1%} of the test "
                f"samples correctly, so the scores may reflect the {name} and not the class."
            )
    return " ".join(sentences)


def _test_association(
    batch_codes: np.ndarray, class_codes: np.ndarray, group_ids: np.ndarray
) -> float:
    """Return the p-value of Pearson's test, in which a group counts once in each cell."""
    from scipy.stats import contingency

    rows = np.unique(np.c_[batch_codes, class_codes, group_ids][class_codes >= 0], axis=0)
    return float(contingency.chi2_contingency(contingency.crosstab(*rows.T[:2]).count).pvalue)


def _predict_majority(
    batch_codes: np.ndarray, class_codes: np.ndarray, group_ids: np.ndarray, test_mask: np.ndarray
) -> np.ndarray:
    """Return the most frequent class in each test row's batch, without the row's own group."""
    table = pd.DataFrame({"batch": batch_codes, "group": group_ids, "class": class_codes})
    labeled_rows = table[class_codes >= 0]
    batch_counts = labeled_rows.value_counts(["batch", "class"]).rename("count").reset_index()
    own_counts = labeled_rows.value_counts().rename("own count").reset_index()
    test_rows = table.loc[test_mask, ["batch", "group"]]
    votes = test_rows.drop_duplicates().merge(batch_counts).merge(own_counts, how="left")
    votes["count"] -= votes["own count"].fillna(0)
    winners = votes[votes["count"] > 0].sort_values("count", kind="stable")
    winners = winners.drop_duplicates(["batch", "group"], keep="last")
    return test_rows.merge(winners, how="left")["class"].fillna(-1).to_numpy(int)
