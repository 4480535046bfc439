"""Release 0.1.0, whose code comes from git history."""

import io
import subprocess
import sysconfig
import tarfile
import venv
from pathlib import Path

from tests.support.paths import REPOSITORY_ROOT

RELEASE_COMMIT = "3071c13249e470417bb77485bb401960345af947"


def install_release(directory):
    """Returns the release's `oko` program, in a virtual environment that uses this one's dependencies."""
    archive = subprocess.run(
        ["git", "-c", "safe.directory=*", "-C", REPOSITORY_ROOT, "archive", RELEASE_COMMIT, "oko"],
        capture_output=True,
    )
    assert archive.returncode == 0, (
        f"commit {RELEASE_COMMIT} cannot be read from {REPOSITORY_ROOT}; it needs a full clone "
        f"(`git fetch --unshallow`): {archive.stderr.decode()}"
    )
    venv.create(directory, symlinks=True)
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": directory}))
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar_file:
        tar_file.extractall(site_packages, filter="data")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    program = directory / "bin" / "oko"
    program.write_text(f"#!{directory}/bin/python\nfrom oko.cli.main import run\nrun()\n")
    program.chmod(0o700)
    return program
