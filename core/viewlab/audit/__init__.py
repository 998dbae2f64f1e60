"""Detection of faulty views, wrong labels and duplicates. `viewlab.audit` is in `api.py`.

There is one detector for each issue type: `outlying_view`, `mismatch`, `label_noise` and
`near_duplicates`. They take the features of `view_encoder`. `view_auditor` turns the statistics of
the first two into conformal p-values, against a trusted reference or against the rows that
`fault_groups` leaves. docs/audit.md describes the method.
"""
