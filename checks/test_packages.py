"""The wheel, the sdist and a git URL each give a package that works outside the checkout."""

import subprocess

import pytest
from helpers import ROOT, T5, python

pytestmark = pytest.mark.xdist_group("packages")


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    clone = tmp_path_factory.mktemp("build") / "clone"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    python("-m", "build", clone)
    (wheel,), (sdist,) = clone.glob("dist/*.whl"), clone.glob("dist/*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{clone.as_uri()}"}


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_an_installed_package_runs_the_main_job(sources, kind, tmp_path):
    site = tmp_path / "site"
    python("-m", "pip", "install", "--no-deps", "--target", site, sources[kind])
    assert (site / "t5torchdata" / "py.typed").exists()
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(site)}}
    assert str(site) in python("-c", "import t5torchdata; print(t5torchdata)", **options).stdout
    command = [site / "bin" / "t5torchdata", "preview", ROOT / "LICENSE", "--vocab", T5]
    assert "<extra_id_0>" in python(*command, **options).stdout
