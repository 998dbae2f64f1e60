"""The audit of a run's data against a trusted dataset, cached in the run's directory."""

import io
from dataclasses import dataclass, replace
from pathlib import Path

from viewlab.audit.findings import ARRAY_KEY_PREFIX
from viewlab.errors import RunError
from viewlab.runs.arrays import RunArrays
from viewlab.runs.dataset_lookup import load_named_dataset
from viewlab.runs.result import Result
from viewlab.runs.run import Run
from viewlab.runs.spec import STAGE_VERSIONS, compute_digest
from viewlab.runs.training_data import load_observed_data
from viewlab.storage.io import remove_file
from viewlab.storage.records import read_bundle, write_bundle

AUDIT_METRICS = ("audit_auroc", "label_auroc")


@dataclass(frozen=True)
class ReferenceAudit:
    """The key of the audit of the run `run_id`, with the dataset `reference_name` as reference."""

    run_id: str
    reference_name: str
    fingerprint: str  # of the reference, whose name can later denote other data

    @property
    def path(self) -> Path:
        key = compute_digest({"reference": self.fingerprint, "version": STAGE_VERSIONS["audit"]})
        return Run(self.run_id).directory / "audits" / f"{key}.npz"

    def apply_to(self, result: Result) -> Result:
        """Return `result` with the cached audit instead of its own, and without that one's scores.

        A corrupt cache file is evicted, and raises a `RunError`.
        """
        try:
            _, audit_arrays = read_bundle(self.path, "The audit against the reference", RunError)
        except RunError:
            remove_file(self.path)
            raise
        arrays = {
            name: array
            for name, array in result.arrays.items()
            if not name.startswith(ARRAY_KEY_PREFIX)
        }
        metrics = {name: x for name, x in result.metrics.items() if name not in AUDIT_METRICS}
        summary = result.summary | {"metrics": metrics}
        return replace(result, summary=summary, arrays=RunArrays(arrays | audit_arrays))

    def compute_file(self) -> bytes:
        """Audit the data that the run's model received, and return the contents of `path`."""
        from viewlab.audit.api import audit_dataset

        result = Run.open(self.run_id).result()
        spec, reference = result.spec, load_named_dataset(self.reference_name)
        data = load_observed_data(spec, result.arrays.split_codes)
        audit = audit_dataset(
            data, reference, seed=spec.seed, log1p=spec.log1p, most_variable=spec.most_variable
        )
        buffer = io.BytesIO()
        write_bundle(buffer, {}, audit.to_arrays())
        return buffer.getvalue()
