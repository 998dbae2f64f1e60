"""Files that release 0.2.0 stored. That release wrote every fixture and expected value."""

import json
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import issparse

import viewlab as vl
from golden.cases import build_counts
from helpers import ROOT
from stored_outputs import check_model_file, read_files, select_outputs
from viewlab.runs.projection_cache import Projection
from viewlab.runs.run import list_runs

FIXTURES = ROOT / "tests" / "fixtures" / "format-2"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
NEW_VIEWS = select_outputs(dict(np.load(FIXTURES / "outputs.npz")), "new")
SOUND_ROWS = np.r_[2, 4:24]  # of NEW_VIEWS


@pytest.fixture(autouse=True)
def stored_files(home):
    """Install the fixtures, and check that reading them writes no file."""
    shutil.copytree(FIXTURES, home)
    files = read_files(home)
    yield
    assert read_files(home) == files


def test_runs_keep_their_state_name_and_owner():
    assert {run.id for run in list_runs()} == EXPECTED["runs"].keys()
    for run in list_runs():
        status, expected = run.get_status(), EXPECTED["runs"][run.id]
        actual = run.spec.model, status.state, status.message, run.name, run.owner
        assert actual == tuple(expected[k] for k in ("model", "state", "message", "name", "owner"))


@pytest.mark.parametrize("run_id", [k for k, run in EXPECTED["runs"].items() if "metrics" in run])
def test_result_keeps_its_scores_arrays_tables_and_audit(run_id):
    result, expected = vl.open_run(run_id).result(), EXPECTED["runs"][run_id]
    assert result.metrics == pytest.approx(expected["metrics"], abs=1e-9)
    assert vl.open_run(run_id).read_summary()["intervals"] == expected["intervals"]
    assert result.intervals.keys() == expected["intervals"].keys()  # they are computed again
    assert result.summary["split"] == expected["split"]
    assert sorted(result.arrays) == expected["arrays"]
    tables = {name: build() for name, build in result.tables().items()}
    assert expected["tables"] == {
        name: {"columns": list(map(str, table.columns)), "row_count": len(table)}
        for name, table in tables.items()
    }
    assert (result.audit and np.argwhere(result.audit.flagged).tolist()) == expected["flagged"]


@pytest.mark.parametrize("run_id", [k for k, v in EXPECTED["runs"].items() if "prediction" in v])
def test_run_predicts_and_audits_a_new_batch_as_before(run_id):
    samples = vl.predict(run_id, NEW_VIEWS, device="cpu").samples
    assert (
        samples[["predicted", "problem"]].to_dict("list") == EXPECTED["runs"][run_id]["prediction"]
    )


def test_cached_projection_loads():
    (run,) = [run for run in list_runs() if run.spec.model == "dua-nets"]
    assert Projection(run.id).load().xy.shape == (156, 2)


def test_imports_keep_their_fingerprints_aliases_and_sparse_views():
    assert {name: vl.load(name).fingerprint for name in EXPECTED["datasets"]} == EXPECTED[
        "datasets"
    ]
    counts = vl.load("counts").views["table"]
    assert issparse(counts)
    np.testing.assert_array_equal(counts.toarray(), build_counts().views["table"][:90].toarray())


def test_study_keeps_its_table():
    actual = vl.open_study(EXPECTED["study"]["id"]).table()
    pd.testing.assert_frame_equal(actual, pd.DataFrame(EXPECTED["study"]["table"]))


@pytest.mark.parametrize("name", sorted(path.stem for path in (FIXTURES / "models").iterdir()))
def test_model_file_gives_the_same_outputs_for_sound_rows(name, tmp_path):
    has_detector = any("screen" in key for key in np.load(FIXTURES / "models" / f"{name}.npz"))
    with warnings.catch_warnings(record=True, action="always") as caught:
        # The calibration of PDMF also read the z-scores of the detector, which is gone.
        tolerance = 0.15 if has_detector and name != "pdmf-p" else 1e-3
        check_model_file(FIXTURES, name, tmp_path / "saved.npz", SOUND_ROWS, tolerance)
    assert any("predicts without screening" in str(x.message) for x in caught) == has_detector


def test_run_whose_dataset_is_gone_predicts_without_screening(home, tmp_path):
    run_id = next(key for key, run in EXPECTED["runs"].items() if "prediction" in run)
    (home / "datasets").rename(tmp_path / "moved")
    try:
        with pytest.warns(UserWarning, match="without screening|could not be compared"):
            samples = vl.predict(run_id, NEW_VIEWS, device="cpu").samples
    finally:
        (tmp_path / "moved").rename(home / "datasets")
    assert set(samples["problem"]) == {"not audited"}
