"""The commands that list what is available: `models` and `corruptions`."""

import textwrap
from argparse import Namespace

from viewlab.cli.parser import ExitCode
from viewlab.models.registry import MODELS, find_model
from viewlab.settings import Setting, get_setting_specs


def run_models(arguments: Namespace) -> ExitCode:
    """Print every model or, if the command names one, its settings."""
    if arguments.model:
        _print_model_settings(arguments.model)
    else:
        _print_models()
    return ExitCode.SUCCESS


def run_corruptions(arguments: Namespace) -> ExitCode:
    """Print each kind of corruption, with its `--corrupt` syntax and its optional settings."""
    from viewlab.cli.arguments import format_corrupt_usage
    from viewlab.corruptions import KINDS, get_kind_setting

    for kind in get_kind_setting().choices:
        corruption_class = KINDS[kind]
        print(f"--corrupt {format_corrupt_usage(corruption_class)}")
        print(f"  {corruption_class.title}: {corruption_class.__doc__}")
        for name, setting in get_setting_specs(corruption_class).items():
            if name not in corruption_class.positional_settings:
                print(textwrap.indent(_format_setting(name, setting), "  "))
        print()
    return ExitCode.SUCCESS


def _print_models() -> None:
    from viewlab.models.custom.discovery import get_import_paths

    descriptions = {name: f"{model.title}: {model.summary}" for name, model in MODELS.items()}
    for name, import_path in get_import_paths().items():
        descriptions.setdefault(name, f"Installed: {import_path}")
    for name, description in descriptions.items():
        print(f"{name:<11} {description}")


def _print_model_settings(model: str) -> None:
    from viewlab.models.custom.registration import register_model

    model_spec = find_model(register_model(model).name)
    paper_values = model_spec.get_defaults("paper")
    for name, setting in model_spec.options.items():
        remark = "" if paper_values[name] == setting.default else f" (paper: {paper_values[name]})"
        print(_format_setting(name, setting, remark))


def _format_setting(name: str, setting: Setting, remark: str = "") -> str:
    return f"{name} = {setting.default}{remark}; {setting.rule}\n    {setting.help}"
