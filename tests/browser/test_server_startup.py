"""The URLs that a starting server prints, and the web browser that it opens."""

import shutil
import subprocess
import sys

import pytest

from browser.browser_helpers import AppServer
from helpers import wait_until


def test_web_browser_is_opened_unless_disabled(tmp_path, monkeypatch):
    url_path, script_path = tmp_path / "opened_url.txt", tmp_path / "mock_browser.py"
    script_path.write_text(f"import sys; open({str(url_path)!r}, 'w').write(sys.argv[1])")
    monkeypatch.setenv("BROWSER", f"{sys.executable} {script_path} %s")
    with AppServer("--no-browser"):
        pass
    assert not url_path.exists()
    with AppServer() as server:
        opened_url = wait_until(lambda: url_path.exists() and url_path.read_text())
    assert opened_url == server.url


def test_with_tls_both_urls_use_https_and_have_a_token(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("requires openssl to create a certificate")
    key_path, certificate_path = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    subprocess.run([*command, "-keyout", key_path, "-out", certificate_path], check=True)
    environment = {
        "STREAMLIT_SERVER_SSL_KEY_FILE": str(key_path),
        "STREAMLIT_SERVER_SSL_CERT_FILE": str(certificate_path),
        "VIEWLAB_TOKEN": "sesame",
    }
    server = AppServer("--no-browser", environment=environment, stdout=subprocess.PIPE, text=True)
    server.spawn()
    try:
        guest_url, admin_url = server.read_printed_urls()
    finally:
        server.stop()
    assert guest_url == f"https://127.0.0.1:{server.port}/?token=sesame"
    assert admin_url.startswith(f"https://127.0.0.1:{server.port}/?token=")
    assert "sesame" not in admin_url
