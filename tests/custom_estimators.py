"""Custom estimators for the tests. None of them imports viewlab."""

import sys

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression


def concatenate_views(views):
    return np.hstack(list(views.values()))


class Linear(ClassifierMixin, BaseEstimator):
    """A logistic regression on all views."""

    def __init__(self, C=1.0):
        self.C = C

    def fit(self, views, y):
        self.model_ = LogisticRegression(C=self.C, max_iter=1000).fit(concatenate_views(views), y)
        return self

    def predict(self, views):
        return self.model_.predict(concatenate_views(views))

    def predict_proba(self, views):
        return self.model_.predict_proba(concatenate_views(views))


class Centroids:
    """A nearest-centroid classifier without `get_params`, whose `seed` shadows a run's field."""

    def __init__(self, seed=0):
        self.seed = seed

    def fit(self, views, y):
        x = concatenate_views(views)
        self.classes = np.unique(y)
        self.centroids = np.stack([x[y == label].mean(axis=0) for label in self.classes])

    def predict(self, views):
        distances = ((concatenate_views(views)[:, None] - self.centroids) ** 2).sum(axis=2)
        return self.classes[distances.argmin(axis=1)]


class Residuals(BaseEstimator):
    """PCA, with each view's residual as its uncertainty and its loadings as relations."""

    def fit(self, views, y=None):
        self.pca_ = PCA(3).fit(concatenate_views(views))
        self.split_indices_ = np.cumsum([view.shape[1] for view in views.values()])[:-1]
        return self

    def transform(self, views):
        return self.pca_.transform(concatenate_views(views))

    def view_uncertainty(self, views):
        residuals = concatenate_views(views) - self.pca_.inverse_transform(self.transform(views))
        view_residuals = np.split(residuals, self.split_indices_, axis=1)
        return np.column_stack([residual.std(axis=1) for residual in view_residuals])

    def view_relations(self):
        return np.split(self.pca_.components_.T, self.split_indices_)


class FailingClassifier(BaseEstimator):
    """A classifier whose `fit` always raises an exception."""

    def fit(self, views, y):
        raise ValueError("no convergence")

    def predict(self, views):
        return None


# The files of the package `lab`, whose model embeds every sample as 1 + 2 + 4 + 8 + 16 + offset.
# Each term is reached through a different kind of indirection.
PACKAGE_SOURCES = {
    "__init__.py": "",
    "deferred.py": "FOUR = 4\n",
    "tools.py": """
import functools

@functools.cache
def get_two():
    return 2

class Base:
    @functools.cached_property
    def sixteen(self):
        return 16
""",
    "model.py": '''
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

import lab.tools

CONSTANTS = {"one": 1}

class Model(lab.tools.Base, TransformerMixin, BaseEstimator):
    """A model."""

    def __init__(self, offset=0):
        self.offset = offset

    @staticmethod
    def get_eight():
        return 8

    def fit(self, views, y=None):
        return self

    def transform(self, views):
        from . import deferred

        total = CONSTANTS["one"] + lab.tools.get_two() + deferred.FOUR
        total += self.get_eight() + self.sixteen
        return np.array([[total + self.offset] for _ in next(iter(views.values()))])
''',
}


def write_lab_package(parent_directory):
    """Write the package `lab` to `parent_directory`, and return its directory."""
    directory = parent_directory / "lab"
    directory.mkdir(parents=True)
    for file_name, source in PACKAGE_SOURCES.items():
        (directory / file_name).write_text(source)
    return directory


def unload_lab_package():
    """Remove the package `lab` from `sys.modules`, so the next import reads its files."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[name]


def replace_in_file(path, old, new):
    source = path.read_text()
    assert old in source
    path.write_text(source.replace(old, new))
