"""Runs `npm_sdk.mjs` beside the installed packages."""

import os
import shutil
import subprocess
from pathlib import Path

from rig import HERE


def test_the_npm_packages(rig, tls, tmp_path):
    installed = Path(os.environ["TEST_NPM"])
    (tmp_path / "node_modules").symlink_to(installed / "node_modules")
    script = shutil.copy(HERE / "npm_sdk.mjs", tmp_path)
    env = os.environ | {"NODE_EXTRA_CA_CERTS": os.environ["SSL_CERT_FILE"]}
    env |= {"TEST_DOMAIN": tls.domain, "TEST_DOMAIN_KEY": tls.key}
    subprocess.run([installed / "node", script], env=env, check=True, timeout=600)
