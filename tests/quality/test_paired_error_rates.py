"""The false positive rate and the power of a study's paired tests."""

import numpy as np

from score_tables import make_score_table
from viewlab.studies.paired_tests import compute_paired_differences


def test_paired_tests_control_the_family_wise_error_and_detect_a_planted_difference():
    rng = np.random.default_rng(0)
    false_positive_count = true_positive_count = 0
    for _ in range(100):
        # The scores of 8 models on 8 seeds. The seeds differ far more than the models do.
        scores = rng.normal(0.5, 0.1, 8) + rng.normal(0, 0.01, (8, 8))
        scores[-1] += 0.04
        table = make_score_table(dict(zip("abcdefgh", scores, strict=True)))
        is_significant = compute_paired_differences(table, "nmi")["p"] < 0.05
        false_positive_count += is_significant.iloc[:-1].any()
        true_positive_count += is_significant.iloc[-1]
    assert false_positive_count <= 8
    assert true_positive_count >= 95
