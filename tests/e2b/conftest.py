import os
from pathlib import Path

import pytest
from rig import Rig

# The SDKs default to E2B's real hosts, and openai-agents sends traces.
assert len(Path("/proc/net/route").read_text().splitlines()) <= 1, "there is a route out"
os.environ |= {"E2B_DOMAIN": "invalid", "OPENAI_AGENTS_DISABLE_TRACING": "1"}


@pytest.fixture(scope="session")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("rig"), os.environ["TEST_PLACE"] == "fleet") as rig:
        os.environ["SSL_CERT_FILE"] = str(rig.make_certificate())
        if rig.is_fleet:
            rig.start_fleet()
        yield rig


@pytest.fixture(scope="session", autouse=True)
def main(rig):
    """The three variables. In front of a fleet, the two URLs lead to different instances."""
    main = rig.instance()
    other = rig.instance() if rig.is_fleet else main
    os.environ |= {"E2B_API_URL": main.url, "E2B_SANDBOX_URL": other.url, "E2B_API_KEY": main.key}
    return main


@pytest.fixture(scope="session")
def tls(rig):
    rig.serve_names()
    files = ["--tls-cert", rig.folder / "tls.pem", "--tls-key", rig.folder / "tls.key"]
    return rig.instance(*files, "--public-ports", data="tls")


@pytest.fixture
def by_domain(tls, monkeypatch):
    """Only E2B_DOMAIN and the key are set."""
    monkeypatch.delenv("E2B_API_URL")
    monkeypatch.delenv("E2B_SANDBOX_URL")
    monkeypatch.setenv("E2B_DOMAIN", tls.domain)
    monkeypatch.setenv("E2B_API_KEY", tls.key)


@pytest.fixture
def box():
    from e2b import Sandbox

    with Sandbox.create() as box:
        yield box
