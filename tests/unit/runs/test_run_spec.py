"""Normalisation and serialisation of a run's spec."""

import json

import viewlab as vl
from helpers import make_blobs
from viewlab.runs.spec import RunSpec
from viewlab.runs.spec_builder import build_run_spec

NOISE = vl.Corruption(views=["b"], strength=3)


def test_equivalent_arguments_give_the_same_id():
    data = make_blobs()
    redundant_spec = build_run_spec(
        make_blobs(name="other"),
        settings={"latent_dim": 32},
        corruptions=(vl.Corruption(strength=0), vl.Corruption(kind="missing", fraction=0)),
        views=("a", "b"),
    )
    assert redundant_spec.id == build_run_spec(data).id
    assert len({build_run_spec(data, settings={"jitter": value}).id for value in (1, 1.0)}) == 1


def test_different_arguments_give_different_ids():
    variants = [
        {},
        {"seed": 1},
        {"model": "r-nets"},
        {"preset": "paper"},
        {"views": ("a",)},
        {"corruptions": (NOISE,)},
        {"settings": {"latent_dim": 8}},
    ]
    specs = [build_run_spec(make_blobs(), **arguments) for arguments in variants]
    specs.append(build_run_spec(make_blobs(seed=1)))
    assert len({spec.id for spec in specs}) == len(specs)


def test_record_round_trips_through_json():
    spec = build_run_spec(make_blobs(), "pdmf", corruptions=[NOISE], most_variable={"b": 5})
    restored = RunSpec.from_record(json.loads(json.dumps(spec.to_record())))
    assert (restored, restored.id) == (spec, spec.id)
