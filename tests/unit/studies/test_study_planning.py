"""Validation of a study's definition, and its expansion into run specs."""

import sys

import pytest

import viewlab as vl
from viewlab.studies.definition import Study, load_presets
from viewlab.studies.planning import plan_study
from viewlab.studies.sweep import check_corruption_settings

TOY = 'datasets = ["toy"]\n'
TOY_PCA = TOY + 'models = ["pca"]\n'


def build_study(**keys):
    return Study(**{"datasets": ["blobs"], "models": ["pca"], "seeds": 1, **keys})


def test_each_type_of_axis_reaches_the_run_specs(data):
    sweep = {
        "view": [1, "b"],
        "kind": ["missing", "swap"],
        "fraction": [0.3],
        "test_share": [0.5],
        "uncertainty": ["network"],
    }
    plan = plan_study(build_study(models=["dua-nets", "pca"], sweep=sweep), download=False)
    dua_nets_spec, pca_spec = (plan.specs[point["run"]] for point in plan.points[-2:])
    expected = (vl.Corruption(kind="swap", views=["b"], fraction=0.3),)
    assert dua_nets_spec.corruptions == pca_spec.corruptions == expected
    assert dua_nets_spec.settings == {"uncertainty": "network"}
    assert (pca_spec.settings, pca_spec.test_share) == ({}, 0.5)
    assert len(plan.specs) == 8


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("models = [", "s.toml"),
        ('models = ["pca"]', "needs 'datasets'"),
        (TOY + "corruptions = [{loudness = 1}]", "no 'loudness' in a corruption"),
        (TOY + "corruptions = [3]", "must be a table"),
        (TOY + "settings = {strength = 1}", "has a setting 'strength'"),
        (TOY + 'models = [{name = "pca", preset = "x"}]', "preset must be"),
        (TOY + 'models = ["gpt"]', "no model 'gpt'"),
        (TOY + 'models = "pca"', "'models' must be a list"),
        (TOY_PCA + "seed = 3", "no 'seed' in a study"),
        (TOY_PCA + "sweep = {jitter = [1]}", "setting 'jitter'"),
        (TOY_PCA + "sweep = {fraction = [2]}", "from 0 to 1, not 2"),
        (TOY_PCA + "sweep = {view = [3]}", "no view number 3"),
        ('datasets = [{name = 3}]\nmodels = ["pca"]', "'name' must be a string"),
        ('datasets = [{name = "toy", fingerprint = "0"}]\nmodels = ["pca"]', "not the data"),
        (TOY_PCA + f"seeds = 100\nsweep = {{strength = {list(range(99))}}}", "9,900 runs"),
    ],
)
def test_invalid_study_file_is_rejected_with_its_cause(content, message):
    with pytest.raises(vl.ViewlabError, match=message):
        plan_study(Study.from_toml(content.encode(), "s.toml"), download=False)


def test_dataset_name_is_not_read_as_a_path(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("x,y\n1,2\n3,4\n")
    with pytest.raises(vl.DataError, match="not in the catalogue"):
        plan_study(build_study(datasets=[str(path)]), download=False)


@pytest.mark.parametrize(
    ("corruptions", "sweep", "message"),
    [
        ([{"kind": "gain", "strength": 0.01}], {}, "sets 'strength'.* kind 'gain'"),
        ([{"gain": 0.5}], {}, "sets 'gain'.* kind 'noise'"),
        ([{"kind": "wrong-labels", "views": ["a"]}], {}, "sets 'views'"),
        ([{"strength": 2}], {"kind": ["gain", "swap"]}, "sets 'strength'.* 'gain' or 'swap'"),
        ([{}, {"kind": "swap", "gain": 2}], {"kind": ["gain"]}, "sets 'gain'.* kind 'swap'"),
        ([{"kind": "gain"}], {"strength": [1, 2]}, "sweeps 'strength'.* kind 'gain'"),
        ([{"kind": "noise"}], {"kind": ["none", "gain"], "strength": [1]}, "sweeps 'strength'"),
        ([{"kind": "wrong-labels"}], {"view": ["a"]}, "sweeps 'views'"),
        ([], {"gain": [0.1]}, "sweeps 'gain'.* kind 'noise'"),
    ],
)
def test_new_study_rejects_a_setting_that_none_of_its_kinds_has(data, corruptions, sweep, message):
    with pytest.raises(vl.SettingError, match=message):
        vl.study(datasets=["blobs"], models=["pca"], corruptions=corruptions, sweep=sweep)


def test_sweep_of_kinds_gives_each_kind_its_settings(data):
    study = build_study(
        corruptions=[{"strength": 2}], sweep={"kind": ["noise", "gain"], "gain": [0.1]}
    )
    check_corruption_settings(study)
    specs = plan_study(study, download=False).specs.values()
    assert [spec.corruptions for spec in specs] == [
        (vl.Corruption(kind="noise", strength=2),),
        (vl.Corruption(kind="gain", gain=0.1),),
    ]


def test_unsupported_kind_is_skipped_and_kind_none_is_clean(data):
    plan = plan_study(build_study(sweep={"kind": ["none", "blur", "zeros"]}), download=False)
    assert [len(spec.corruptions) for spec in plan.specs.values()] == [0, 1]
    assert ["image view" in reason for reason in plan.skipped] == [True]


def test_preset_skips_a_model_whose_package_is_not_installed(data, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightning", None)
    study = load_presets()["dua-nets-table-1"].replace(datasets=["blobs"], seeds=1)
    plan = plan_study(study, download=False)
    planned_models = {spec.model for spec in plan.specs.values()}
    assert {"dua-nets", "rmsl", "dcca"} - planned_models == {"dcca"}
    assert "DCCA needs another package: pip install lightning" in plan.skipped


def test_ground_truth_settings_apply_only_to_their_model():
    study = Study.from_dataset(vl.load("toy"), {}, models=["dua-nets", "pdmf", "pca"], seeds=1)
    specs = plan_study(study, download=False).specs.values()
    assert [spec.settings.get("latent_dim") for spec in specs] == [None, 6, None]
