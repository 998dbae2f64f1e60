"""The catalogue of named datasets. Two are built in, and the others are downloaded on first use."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from viewlab.datasets.download import find_local_copies

PACKAGE_DIRECTORY = Path(__file__).parent
DEFAULT_DATASET = "handwritten"  # selected when the app opens


@dataclass(frozen=True)
class CatalogueEntry:
    """One dataset of `catalogue.json`. It is `generated`, `packaged`, or a `file` at a `url`.

    Attributes
    ----------
    name, title, description, credit, licence : str
        The key of the entry, and the text that is displayed with the dataset.
    n_samples, n_classes : int
        The size of the dataset.
    views : dict of str to int
        The number of features in each view.
    generated : bool
        Whether the dataset is the toy problem.
    packaged : str
        The name of a serialised dataset in `PACKAGE_DIRECTORY`.
    file, url : str
        The local name and the address of a download.
    sha256 : str
        The hash of the download.
    view_sums : list of float
        The sum of each view, which verifies a download that has no hash.
    images : dict
        For a file of images, their `shape` and the `order` of their pixels ("C" or "F"). `views`
        then names the features that `compute_image_views` extracts.
    demo_views : list of str
        The views that show the effect of a corruption more clearly than all views together.
    known_swaps : dict of str to str
        The published sample swaps, from a sample's ID to the ID of the sample whose view it has.
    """

    name: str
    title: str
    description: str
    credit: str
    licence: str
    n_samples: int
    n_classes: int
    views: dict[str, int]
    generated: bool = False
    packaged: str = ""
    file: str = ""
    url: str = ""
    sha256: str = ""
    view_sums: list[float] = field(default_factory=list)
    images: dict[str, Any] = field(default_factory=dict)
    demo_views: list[str] = field(default_factory=list)
    known_swaps: dict[str, str] = field(default_factory=dict)

    @property
    def is_available(self) -> bool:
        """Whether the dataset can be loaded without a download."""
        return not self.file or any(find_local_copies(self.file))


CATALOGUE = {
    name: CatalogueEntry(name, **attributes)
    for name, attributes in json.loads((PACKAGE_DIRECTORY / "catalogue.json").read_bytes()).items()
}
