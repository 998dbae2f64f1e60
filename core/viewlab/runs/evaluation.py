"""The evaluation stage of a run: collect the arrays of each output that the model declares.

Each prediction comes from the fold that held the sample out. All other arrays come from the first
fold.
"""

from collections.abc import Callable

import numpy as np

from viewlab.analysis import clustering, factor_structure, probes, splits
from viewlab.audit.api import audit_dataset
from viewlab.audit.findings import MIN_AUDIT_SAMPLES
from viewlab.datasets.matrix_ops import get_max_dense_rows
from viewlab.errors import DataError
from viewlab.models.protocols import Output
from viewlab.preprocessing.scaler import Scaler
from viewlab.runs.arrays import RunArrays
from viewlab.runs.fitting import Fold, has_groups, select_features
from viewlab.runs.spec import RunSpec

MAX_STORED_CELLS = 20_000_000  # larger reconstructions and probability matrices are not stored
MAX_EXPLAINED_VARIANCE_ROWS = 1000


def collect_arrays(spec: RunSpec, folds: list[Fold], outputs: frozenset[Output]) -> RunArrays:
    """Return the split of `folds` and the arrays of each of `outputs`."""
    arrays = RunArrays()
    _add_split(arrays, folds[0])
    for output, add_output in COLLECTORS.items():
        if output in outputs:
            add_output(arrays, spec, folds)
    if spec.is_audited:
        _add_audit(arrays, spec, folds[0])
    if Output.PREDICTIONS not in outputs:
        _add_clusters_and_knn_predictions(arrays, spec, folds[0])
        if spec.n_clusters or arrays.clusters is None:
            _add_unsupervised_clusters(arrays, spec, folds[0])
    return arrays


def _add_split(arrays: RunArrays, fold: Fold) -> None:
    arrays.split_codes, arrays.present_mask = fold.split_codes, fold.data.presence_mask
    if has_groups(fold.group_ids):
        arrays.group_ids = fold.group_ids
    if fold.observed_data is not fold.data:
        is_changed = fold.observed_data.labels != fold.data.labels
        arrays.mislabelled_mask = fold.data.labeled_mask & is_changed


def _add_audit(arrays: RunArrays, spec: RunSpec, fold: Fold) -> None:
    """Audit the data that the model received. The audit does not use the model."""
    arrays.evaluation_mask = _select_evaluation_rows(spec, fold)
    if len(fold.observed_data) >= MIN_AUDIT_SAMPLES:
        audit = audit_dataset(
            fold.observed_data,
            seed=spec.seed,
            device=spec.device,
            log1p=spec.log1p,
            most_variable=spec.most_variable,
        )
        arrays.update(audit.to_arrays())


def _add_clusters_and_knn_predictions(arrays: RunArrays, spec: RunSpec, fold: Fold) -> None:
    """Add the arrays by which a model that is not a classifier is scored."""
    embedding = np.asarray(fold.representation.embedding, np.float32)
    true_codes, observed = fold.data.class_codes, fold.observed_data
    arrays.clusters = probes.cluster_embedding(embedding, true_codes, spec.seed)
    if arrays.clusters is not None and fold.test_mask.any():
        # The neighbours vote with the observed labels, which may be wrong.
        codes = np.searchsorted(fold.data.classes, observed.classes)[observed.class_codes]
        codes = np.where(true_codes < 0, -1, codes)
        train_mask = fold.split_codes == splits.TRAIN
        arrays.predicted = probes.predict_knn_classes(
            embedding, codes, train_mask, spec.knn, spec.seed
        )
        arrays.test_mask = fold.test_mask


def _add_unsupervised_clusters(arrays: RunArrays, spec: RunSpec, fold: Fold) -> None:
    """Add the clusters that use no labels. All samples are in one if the data shows none."""
    embedding = np.asarray(fold.representation.embedding, np.float32)
    codes = clustering.find_clusters(embedding, spec.n_clusters, spec.seed)
    if codes.any() and not spec.n_clusters:
        schema = fold.model.schema_
        rows = clustering.select_test_rows(len(codes), sum(schema.widths), spec.seed)
        views = schema.transform(fold.data.views[rows])
        scaled = Scaler(random_state=spec.seed).fit_arrays(schema, views).transform_arrays(views)
        x = np.hstack([view / view.shape[1] ** 0.5 for view in scaled])
        codes *= clustering.has_clusters(x, codes.max() + 1, spec.seed)
    arrays.scored_clusters, arrays.clusters = arrays.clusters, codes
    arrays.cluster_columns, arrays.cluster_differences = clustering.find_describing_features(
        list(fold.data.views.values()), codes
    )


def _add_embedding(arrays: RunArrays, spec: RunSpec, folds: list[Fold]) -> None:
    arrays.embedding = np.asarray(folds[0].representation.embedding, np.float32)


def _add_uncertainty(arrays: RunArrays, spec: RunSpec, folds: list[Fold]) -> None:
    """Add sigma and, if a view has both clean and corrupted rows, the PCA residual baseline."""
    fold, rows = folds[0], _select_evaluation_rows(spec, folds[0])
    arrays.sigma = fold.representation.uncertainty
    corrupted, present = fold.data.corrupted[rows], fold.data.presence_mask[rows]
    if ((corrupted & present).any(axis=0) & (~corrupted & present).any(axis=0)).any():
        schema = fold.model.schema_
        views = schema.transform(fold.data.views)
        scaler = Scaler(random_state=spec.seed).fit_arrays(
            schema, [x[fold.fit_mask] for x in views]
        )
        residual = probes.compute_pca_residual(
            views, scaler.transform_arrays, fold.fit_mask, spec.seed
        )
        arrays.pca_residual = np.where(fold.data.presence_mask, residual, np.nan)


def _add_view_weights(arrays: RunArrays, spec: RunSpec, folds: list[Fold]) -> None:
    arrays.view_weights = folds[0].representation.trust


def _add_reconstructions(arrays: RunArrays, spec: RunSpec, folds: list[Fold]) -> None:
    data = folds[0].data
    if not data.image_shapes or sum(x.size for x in data.views.values()) > MAX_STORED_CELLS:
        return
    decoded_views = folds[0].model.inverse_transform(folds[0].representation.embedding)
    for view_index, (name, images) in enumerate(zip(data.views, decoded_views, strict=True)):
        if name in data.image_shapes:
            arrays.set_reconstruction(view_index, images)


def _add_predictions(arrays: RunArrays, spec: RunSpec, folds: list[Fold]) -> None:
    test_mask = np.any([fold.test_mask for fold in folds], axis=0)
    if not test_mask.any():
        raise DataError(
            "No sample can be held out, because every class has only one sample or one subject. "
            "Use DUA-Nets."
        )
    predicted = np.empty(len(test_mask), int)
    for fold, rows in _assign_rows_to_folds(folds):
        if (probabilities := _get_cached_probabilities(fold, rows)) is None:
            labels = fold.model.predict(select_features(fold.data, rows))
        else:
            labels = fold.model.classes_[probabilities.argmax(axis=1)]
        predicted[rows] = np.searchsorted(fold.data.classes, labels)
    arrays.predicted, arrays.test_mask = predicted, test_mask


def _add_probabilities(arrays: RunArrays, spec: RunSpec, folds: list[Fold]) -> None:
    data = folds[0].data
    probabilities = np.zeros((len(data), len(data.classes)), np.float32)
    for fold, rows in _assign_rows_to_folds(folds):
        if (fold_probabilities := _get_cached_probabilities(fold, rows)) is None:
            fold_probabilities = fold.model.predict_proba(select_features(fold.data, rows))
        columns = np.searchsorted(data.classes, fold.model.classes_)  # a fold may lack a class
        probabilities[rows] = 0
        probabilities[np.ix_(rows, columns)] = fold_probabilities
    arrays.confidence = probabilities.max(axis=1)
    if probabilities.size <= MAX_STORED_CELLS:
        arrays.probabilities = probabilities


def _add_relations(arrays: RunArrays, spec: RunSpec, folds: list[Fold]) -> None:
    fold = folds[0]
    arrays.relations, arrays.strength, latent, is_screened = fold.model.view_relations()
    arrays.is_screened = np.array(is_screened)
    if latent is None:
        return
    arrays.pretrained = pretrained = np.full((len(fold.data), latent.shape[1]), np.nan, np.float32)
    pretrained[fold.fit_mask] = latent
    max_rows = min(MAX_EXPLAINED_VARIANCE_ROWS, get_max_dense_rows(sum(fold.model.schema_.widths)))
    rng = np.random.default_rng(spec.seed)
    rows = np.sort(rng.permutation(np.flatnonzero(fold.test_mask))[:max_rows])
    if len(rows) > 1 and (variance := fold.model.view_variance(select_features(fold.data[rows]))):
        pretrained[rows], arrays.explained_variance = variance


def _add_matched_dimensions(arrays: RunArrays, spec: RunSpec, folds: list[Fold]) -> None:
    model, true_relations = folds[0].model, folds[0].data.true_relations
    if true_relations and not any(model.schema_.kept):
        arrays.matched_dimensions = factor_structure.match_columns(
            arrays.relations, true_relations
        )[0]


def _add_scales(arrays: RunArrays, spec: RunSpec, folds: list[Fold]) -> None:
    """Add the MSBN scales, and the outcome of removing each view at test time."""
    arrays.scales, arrays.contributions, arrays.guidance = folds[0].model.get_view_scales()
    if len(views := list(folds[0].data.views)) > 1:
        columns = [_classify_without_view(folds, view) for view in views]
        arrays.correct_without_view = np.stack(columns, axis=1)


COLLECTORS: dict[Output, Callable[[RunArrays, RunSpec, list[Fold]], None]] = {
    Output.EMBEDDING: _add_embedding,
    Output.UNCERTAINTY: _add_uncertainty,
    Output.TRUST: _add_view_weights,
    Output.RECONSTRUCTIONS: _add_reconstructions,
    Output.PREDICTIONS: _add_predictions,
    Output.PROBABILITIES: _add_probabilities,
    Output.RELATIONS: _add_relations,
    Output.LOADINGS: _add_matched_dimensions,
    Output.SCALES: _add_scales,
}


def _select_evaluation_rows(spec: RunSpec, fold: Fold) -> np.ndarray:
    """Return a mask of the rows that a corruption could affect, on which detection is scored."""
    subsets = {corruption.row_subset for corruption in spec.corruptions}
    if subsets == {"train"}:
        return fold.fit_mask
    return ~fold.fit_mask if subsets == {"test"} else np.ones(len(fold.fit_mask), bool)


def _assign_rows_to_folds(folds: list[Fold]) -> list[tuple[Fold, np.ndarray]]:
    """Pair the first fold with a mask of all rows, and each later fold with its test mask."""
    all_rows = np.ones(len(folds[0].split_codes), bool)
    return [(folds[0], all_rows), *((fold, fold.test_mask) for fold in folds[1:])]


def _get_cached_probabilities(fold: Fold, rows: np.ndarray) -> np.ndarray | None:
    """Return the probabilities that were computed with the embedding, if `rows` is all rows."""
    return fold.representation.probabilities if rows.all() else None


def _classify_without_view(folds: list[Fold], view: str) -> np.ndarray:
    """Return whether each held-out sample is classified correctly when `view` is missing."""
    is_correct = np.zeros(len(folds[0].split_codes), bool)
    for fold in folds:
        test_data = fold.data[fold.test_mask]
        predicted = fold.model.predict({**test_data.views, view: None})
        is_correct[fold.test_mask] = predicted == test_data.labels
    return is_correct
