"""Download and verification of catalogue files, from a local HTTP server and from disk."""

import functools
import hashlib
import http.server
import io
import threading
import zipfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import viewlab as vl
from helpers import find_free_port, require_shared_path
from viewlab.datasets.catalogue import CATALOGUE
from viewlab.datasets.download import fetch_file
from viewlab.datasets.grouping import resolve_group_column
from viewlab.datasets.loader import load_catalogue_entry
from viewlab.errors import Argument

CONTENT = bytes(range(256)) * 1000
CONTENT_SHA256 = hashlib.sha256(CONTENT).hexdigest()


@dataclass
class FileServer:
    """The address of a test server, its response bodies by path, and the requested paths."""

    url: str
    files: dict[str, bytes]
    requested_paths: list[str] = field(default_factory=list)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            file_server.requested_paths.append(self.path)
            content = file_server.files.get(self.path, b"")
            self.send_response(200 if content else 404)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:1000] if self.path == "/truncated" else content)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http_server:
        files = {"/valid": CONTENT, "/truncated": CONTENT, "/corrupt": CONTENT[::-1]}
        file_server = FileServer(f"http://127.0.0.1:{http_server.server_port}", files)
        threading.Thread(target=http_server.serve_forever, args=[0.01], daemon=True).start()
        yield file_server
        http_server.shutdown()


def load_without_progress_bar(entry):
    return load_catalogue_entry(entry, on_progress=lambda downloaded, total: None)


@functools.cache
def read_ucia_sample():
    """Return the content of each segment file in the UCIA sample, by sorted path."""
    with zipfile.ZipFile(require_shared_path("datasets/ucia-sample.zip")) as archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".txt"))
        return {name: archive.read(name) for name in names}


def test_handwritten_has_the_values_of_the_public_file():
    public_views = scipy.io.loadmat(require_shared_path("datasets/handwritten.mat"))["X"].ravel()
    for actual, expected in zip(vl.load("handwritten").views.values(), public_views, strict=True):
        np.testing.assert_allclose(
            np.sort(actual, axis=0), np.sort(expected, axis=0), rtol=1e-4, atol=1e-5
        )


@pytest.mark.parametrize("name", [name for name, entry in CATALOGUE.items() if entry.sha256])
def test_dataset_has_the_shape_of_its_entry(name, monkeypatch):
    monkeypatch.setenv("VIEWLAB_DATA", str(require_shared_path("datasets")))
    data, entry = vl.load(name), CATALOGUE[name]
    assert {view: values.shape for view, values in data.views.items()} == {
        view: (entry.n_samples, width) for view, width in entry.views.items()
    }
    assert len(data.classes) == entry.n_classes


def test_download_reports_progress_and_is_cached(server):
    updates = []
    for _ in range(2):
        content = fetch_file(
            "x.mat", f"{server.url}/valid", Path.read_bytes, lambda *update: updates.append(update)
        )
    assert content == CONTENT
    assert server.requested_paths == ["/valid"]
    (first_count, _), (last_count, total) = updates[0], updates[-1]
    assert first_count < last_count == total == len(CONTENT)


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("corrupt", "wrong checksum"),
        ("truncated", "was interrupted"),
        ("missing", "404"),
        (None, "cannot be reached"),
    ],
)
def test_failed_download_leaves_no_file_and_explains_manual_download(server, home, path, cause):
    url = f"{server.url}/{path}" if path else f"http://127.0.0.1:{find_free_port()}/x"
    with pytest.raises(vl.DataError, match=cause) as exception_info:
        load_without_progress_bar(replace(CATALOGUE["cub"], url=url, sha256=CONTENT_SHA256))
    assert url in str(exception_info.value)
    assert str(home / "downloads" / "cub.mat") in str(exception_info.value)
    assert not list(home.glob("downloads/*"))


def test_file_in_data_directory_is_verified_and_never_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("VIEWLAB_DATA", str(tmp_path))
    (tmp_path / "cub.mat").write_bytes(CONTENT)
    assert fetch_file("cub.mat", "unused", Path) == tmp_path / "cub.mat"
    with pytest.raises(vl.DataError, match="wrong checksum"):
        vl.load("cub")
    assert (tmp_path / "cub.mat").read_bytes() == CONTENT


@pytest.mark.parametrize("has_local_copy", [False, True])
def test_wrapped_read_error_retains_its_arguments(server, tmp_path, monkeypatch, has_local_copy):
    def reject_file(path):
        raise vl.DataError("Use ", Argument("labels", False), ".")

    monkeypatch.setenv("VIEWLAB_DATA", str(tmp_path))
    if has_local_copy:
        (tmp_path / "x.mat").touch()
    with pytest.raises(vl.DataError) as exception_info:
        fetch_file("x.mat", f"{server.url}/valid", reject_file, lambda downloaded, total: None)
    assert exception_info.value.arguments == [Argument("labels", False)]


@pytest.mark.parametrize("directory", ["data/", "daily/and/sports/", ""])
def test_ucia_is_verified_by_view_sums_and_grouped_by_subject(directory, server, home):
    # Every seventh file leaves several subjects for each of the 19 activities.
    segment_files = dict(list(read_ucia_sample().items())[::7])
    sample_count, buffer = len(segment_files), io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in reversed(segment_files):
            archive.writestr(directory + name.removeprefix("data/"), segment_files[name])
    server.files["/ucia"] = buffer.getvalue()
    entry = replace(CATALOGUE["ucia"], url=f"{server.url}/ucia")
    resized_entry = replace(entry, n_samples=sample_count)
    for wrong_entry, cause in [(entry, f"{sample_count} samples"), (resized_entry, "sums")]:
        with pytest.raises(vl.DataError, match=f"{cause}.*Download {entry.url} manually"):
            load_without_progress_bar(wrong_entry)
        assert not list(home.glob("downloads/*"))

    frames = np.array(
        [np.loadtxt(io.BytesIO(content), delimiter=",") for content in segment_files.values()]
    )
    view_sums = frames.reshape(-1, 5, 9).sum(axis=(0, 2)).tolist()
    data = load_without_progress_bar(replace(resized_entry, view_sums=view_sums))
    expected_left_arm = frames[..., 18:27].reshape(sample_count, -1)
    np.testing.assert_allclose(data.views["left-arm"], expected_left_arm, rtol=1e-6)
    assert data.labels.tolist() == [name.split("/")[1] for name in segment_files]
    assert data.annotations["subject"].tolist() == [name.split("/")[2] for name in segment_files]
    assert resolve_group_column(data, None) == "subject"


def test_caltech7_is_verified_by_its_checksum(server, tmp_path):
    entry = replace(CATALOGUE["caltech7"], url=f"{server.url}/caltech7")
    rng, path = np.random.default_rng(0), tmp_path / "synthetic.mat"
    cell_array = np.empty((1, 6), object)
    cell_array[0] = [rng.random((21, width)) for width in entry.views.values()]
    scipy.io.savemat(path, {"X": cell_array, "Y": np.arange(21)[:, None] % 7 + 1})
    server.files["/caltech7"] = path.read_bytes()
    with pytest.raises(vl.DataError, match="wrong checksum"):
        load_without_progress_bar(entry)
    checksum = hashlib.sha256(path.read_bytes()).hexdigest()
    data = load_without_progress_bar(replace(entry, sha256=checksum))
    assert {name: view.shape[1] for name, view in data.views.items()} == entry.views
    assert len(data.classes) == 7
