"""`Prediction`: the outputs of a run's model for a new batch. This module imports no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from viewlab.errors import RunError
from viewlab.runs.dimensions import build_latent_table
from viewlab.storage.records import read_bundle, write_bundle


@dataclass(frozen=True, eq=False)
class Prediction:
    """The outputs of a model for new samples.

    Attributes
    ----------
    samples : DataFrame
        A row for each sample, with the columns `sample`, `predicted` and `confidence`, and the
        audit's `problem`, `view` and `p`. If the run has clusters, `cluster` is the nearest one.
    embedding : ndarray of shape (n_samples, latent_dim)
        The samples in the run's latent space.
    warning : str
        How the batch's distribution differs from the training data's, or an empty string.
    notes : list of str
        The views and features that the batch lacks.
    """

    samples: pd.DataFrame
    embedding: np.ndarray
    warning: str
    notes: list[str]

    def table(self) -> pd.DataFrame:
        """Return `samples`, followed by a column for each dimension of the embedding."""
        return self.samples.join(build_latent_table({}, self.embedding))

    def write(self, file: IO[bytes]) -> None:
        """Write the prediction to `file` as a bundle."""
        columns = {f"column {name}": column.to_numpy() for name, column in self.samples.items()}
        record = {"warning": self.warning, "notes": self.notes}
        write_bundle(file, record, columns | {"embedding": self.embedding})

    @classmethod
    def read(cls, path: Path) -> "Prediction":
        """Read a file that `write` wrote."""
        record, arrays = read_bundle(path, "The prediction", RunError)
        embedding = arrays.pop("embedding")
        samples = pd.DataFrame({name.removeprefix("column "): x for name, x in arrays.items()})
        return cls(samples, embedding, **record)
