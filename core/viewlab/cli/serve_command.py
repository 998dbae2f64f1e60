"""`viewlab` without a subcommand, which serves the app through `streamlit run app.py`."""

import os
from argparse import Namespace

from viewlab.cli.parser import ExitCode
from viewlab.execution import fork_server
from viewlab.models.registry import find_model
from viewlab.storage.io import get_app_directory
from viewlab.system.subprocesses import freeze_gc


def run_serve(arguments: Namespace) -> ExitCode:
    """Serve the app until the process is stopped."""
    _export_app_options(arguments)
    if fork_server.IS_SUPPORTED:
        fork_server.ensure_running()  # its imports take the longest, so they start first
    with freeze_gc():
        from streamlit.web import cli as streamlit_cli
    script = str(get_app_directory() / "app.py")
    streamlit_cli.main(["run", script, *_build_streamlit_flags(arguments)], prog_name="viewlab")
    return ExitCode.SUCCESS


def _export_app_options(arguments: Namespace) -> None:
    """Set the environment variables from which the app reads its options."""
    if arguments.workers:
        os.environ["VIEWLAB_WORKERS"] = str(arguments.workers)
    if arguments.scheduler:
        os.environ["VIEWLAB_SCHEDULER"] = arguments.scheduler
    if arguments.models:
        for name in arguments.models:
            if ":" not in name:  # a class is imported only when a user selects it
                find_model(name)  # raises for an unknown name
        os.environ["VIEWLAB_MODELS"] = ",".join(arguments.models)


def _build_streamlit_flags(arguments: Namespace) -> list[str]:
    flags = [f"--server.port={arguments.port}"] if arguments.port else []
    # By default, Streamlit opens a browser if the machine has a display.
    if arguments.no_browser or "BROWSER" in os.environ:
        flags.append(f"--server.headless={arguments.no_browser}")
    if arguments.host:  # the access token protects the app, so any host name is allowed
        flags += [f"--server.address={arguments.host}", "--server.allowedHosts=*"]
    return flags
