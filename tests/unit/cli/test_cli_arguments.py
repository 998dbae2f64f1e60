"""Parsing and validation of the command's arguments, and the commands that only list."""

import numpy as np
import pytest

import viewlab as vl
from helpers import make_blobs
from viewlab.cli.arguments import build_corruptions
from viewlab.cli.main import format_argument, main
from viewlab.cli.parser import build_parser
from viewlab.errors import Argument


def test_models_and_presets_are_listed(capsys):
    assert main(["models", "pdmf"]) == main(["study"]) == 0
    output = capsys.readouterr().out
    assert "decoder = featurewise (paper: network)" in output
    assert "dua-nets-figure-4" in output


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train nowhere", "no dataset or file called 'nowhere'"),
        ("inspect no/such.csv", "no/such.csv"),
        ("train toy --noise pixels:1:0.5", "no view 'pixels'"),
        ("train toy --noise view-1", "VIEW:STRENGTH:FRACTION"),
        ("train toy --noise view-1:loud:0.5", "strength must be a number"),
        ("train toy --corrupt melt:view-1:0.5", "kind must be one of"),
        ("train toy --corrupt swap:view-1", "takes swap:VIEW:FRACTION"),
        ("train toy --corrupt swap:view-1:0.5:width=3", "no setting 'width'"),
        ("train toy --corrupt swap:view-1:0.5 --absolute", "--absolute has no effect"),
        ("train toy --rows test", "--rows has no effect"),
        ("study toy --noise view-1:1:0.5 --fraction 0.2", "--fraction has no effect"),
        ("train toy --rows some --noise view-1:1:1", "rows must be one of"),
        ("train toy --model gpt", "no model 'gpt'"),
        ("train toy --model no_such.module:Model", "cannot be imported"),
        ("train toy --set latent_dim=0", "from 2 to 1,024"),
        ("train toy --set width=3", "has no setting 'width'"),
        ("train toy --seed -1", "seed must be"),
        ("train toy --device abacus", "device must be one of"),
        ("train toy --model pdmf --labels none", "PDMF needs labels"),
        ("study toy --strengths 0,1", "--noise-view"),
        ("study toy --noise-view view-1 --strengths 0,x", "not 'x'"),
        ("study toy --corrupt gain:view-1:0.5 --strengths 0,1", "sweeps 'strength'"),
        ("study toy --noise-view view-1 --sweep kind=gain,swap --absolute", "--absolute has no"),
        ("study conflict --rows train", "--rows cannot change a study file"),
        ("study toy --seeds 0", "seeds must be"),
        ("study toy --out no/directory/out.csv", "cannot be written"),
        ("study absent.toml", "no study file"),
    ],
)
def test_invalid_input_prints_its_cause_and_exits_with_code_2(command, message, capsys):
    assert main(command.split()) == 2
    output = capsys.readouterr()
    assert message in output.err
    assert "Traceback" not in output.err
    assert output.out == ""


def test_study_file_with_a_setting_of_another_kind_is_rejected(tmp_path, capsys):
    path = tmp_path / "study.toml"
    path.write_text('datasets = ["toy"]\ncorruptions = [{kind = "gain", strength = 0.01}]')
    assert main(["study", str(path), "--dry-run"]) == 2
    assert "sets 'strength', but no corruption of kind 'gain'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "run_count"),
    [
        ("--noise-view view-1 --sweep kind=none,noise,swap --absolute", 3),
        ("--noise view-1:2:0.5 --sweep kind=missing,swap", 2),
        ("--sweep kind=none,wrong-labels --rows train", 2),
        ("--sweep view=view-1,view-2 --fraction 0.2", 2),
    ],
)
def test_study_accepts_settings_that_one_of_its_kinds_has(options, run_count, capsys):
    assert main(f"study toy --models pca --seeds 1 --dry-run {options}".split()) == 0
    assert f"{run_count} runs" in capsys.readouterr().err


def test_corruption_flag_applies_only_to_the_kinds_that_have_it():
    command = "train blobs --noise a:2:0.5 --corrupt missing:b:0.2 --absolute --seed 3"
    assert build_corruptions(build_parser().parse_args(command.split()), make_blobs()) == [
        vl.Corruption(kind="noise", views=["a"], strength=2, fraction=0.5, absolute=True, seed=3),
        vl.Corruption(kind="missing", views=["b"], fraction=0.2, seed=3),
    ]


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (Argument("id_column"), "--id-column"),
        (Argument("labels", False), "--labels none"),
        (Argument("labels", "cell type"), "--labels 'cell type'"),
    ],
)
def test_keyword_argument_is_formatted_as_a_flag(argument, expected):
    assert format_argument(argument) == expected


def test_reader_error_names_the_flag_that_fixes_it(tmp_path, capsys):
    data, path = make_blobs(), tmp_path / "a.csv"
    np.savetxt(path, np.c_[data.views["a"], data.labels], delimiter=",")
    assert main(["inspect", str(path)]) == 2
    assert "--labels 'column 13' if it is the labels, or --labels none" in capsys.readouterr().err
