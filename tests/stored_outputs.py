"""Helpers for the tests of files that earlier releases stored."""

import numpy as np

import viewlab as vl


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def select_outputs(outputs, prefix):
    """Return the arrays of a fixture's `outputs.npz` whose names start with `prefix/`."""
    return {
        name.removeprefix(f"{prefix}/"): array
        for name, array in outputs.items()
        if name.startswith(f"{prefix}/")
    }


def compute_model_outputs(model, views):
    outputs = {"transform": model.transform(views)}
    if isinstance(model, vl.PDMF):
        assert (model.relations_ is None) == (model.ablation == "F")
        return outputs | {"predict_proba": model.predict_proba(views), "trust": model.trust(views)}
    return outputs | {
        "sigma": model.transform(views, return_uncertainty=True)[1],
        "inverse_transform": np.hstack(model.inverse_transform(outputs["transform"])),
    }


def check_model_file(fixtures, name, copy_path, rows=slice(None), calibration_tolerance=1e-3):
    """Check a stored model's outputs for `rows`, before and after it is saved to `copy_path`."""
    outputs = dict(np.load(fixtures / "outputs.npz"))
    expected_outputs = select_outputs(outputs, name)
    assert len(expected_outputs) >= 2
    loaded = vl.load_model(fixtures / "models" / f"{name}.npz", "cpu")
    vl.save_model(loaded, copy_path)
    for model in (loaded, vl.load_model(copy_path, "cpu")):
        actual_outputs = compute_model_outputs(model, select_outputs(outputs, "new"))
        for method, expected in expected_outputs.items():
            tolerance = calibration_tolerance if method in ("predict_proba", "trust") else 1e-3
            np.testing.assert_allclose(
                actual_outputs[method][rows], expected[rows], rtol=1e-3, atol=tolerance
            )
