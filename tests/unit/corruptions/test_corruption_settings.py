"""Construction of a `Corruption`: its kind, settings and version."""

import pickle
from dataclasses import replace

import pytest

import viewlab as vl
from helpers import make_blobs
from viewlab.corruptions import KINDS, get_all_setting_specs
from viewlab.corruptions.signal_loss import Gain

# A valid value of every setting that at least one kind has.
ALL_SETTINGS = {"views": ("a",)} | {
    name: spec.default for name, spec in get_all_setting_specs().items()
}


def test_corruption_is_instance_of_kind_class_and_round_trips():
    missing = vl.Corruption(kind="missing", views="a")
    assert type(missing) is KINDS["missing"]
    assert missing == pickle.loads(pickle.dumps(missing)) == vl.Corruption(**missing.to_record())
    assert missing == vl.Corruption(kind="missing", views=["a"]) != replace(missing, fraction=0.1)


def test_gain_rejects_strength():
    with pytest.raises(vl.SettingError, match=r"kind='gain' has no setting 'strength'.*, gain\."):
        vl.Corruption(kind="gain", strength=0.01)


@pytest.mark.parametrize("kind", sorted(KINDS))
def test_constructor_rejects_each_setting_that_kind_lacks(kind):
    field_names = KINDS[kind].get_field_names()
    for name, value in (ALL_SETTINGS | {"amplitude": 1}).items():
        if name in field_names:
            assert getattr(vl.Corruption(kind=kind, **{name: value}), name) == value
            continue
        with pytest.raises(vl.SettingError) as error:
            vl.Corruption(kind=kind, **{name: value})
        assert f"kind={kind!r} has no setting {name!r}" in str(error.value)
        assert ", ".join(field_names) in str(error.value)


@pytest.mark.parametrize("kind", sorted(KINDS))
def test_from_applicable_settings_ignores_settings_of_other_kinds(kind):
    settings = ALL_SETTINGS | {"seed": 7, "fraction": 0.25}
    applicable_settings = {name: settings[name] for name in KINDS[kind].get_field_names()}
    corruption = vl.Corruption.from_applicable_settings(kind=kind, **settings)
    assert corruption.to_record() == {"kind": kind, **applicable_settings}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kind": "missing", "strength": -1}, "strength must be"),
        ({"kind": "missing", "amplitude": 1}, "no 'amplitude' in a corruption"),
        ({"kind": "unknown"}, "kind must be one of"),
    ],
)
def test_from_applicable_settings_validates_every_setting(settings, message):
    with pytest.raises(vl.SettingError, match=message):
        vl.Corruption.from_applicable_settings(**settings)


def test_new_kind_cannot_inherit_version():
    with pytest.raises(TypeError, match="kind='unversioned' but no version"):

        class UnversionedGain(Gain):
            kind = "unversioned"

    assert "unversioned" not in KINDS


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"strength": -1}, "strength must be a number from 0 to 1,000, not -1"),
        ({"strength": float("nan")}, "not nan"),
        ({"fraction": 1.5}, "fraction must be"),
        ({"views": ["c"]}, "no view 'c'. Its views are: a, b"),
        ({"rows": [5000]}, "indices of 180 samples"),
    ],
)
def test_add_noise_names_invalid_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        vl.add_noise(make_blobs(), **arguments)
