import nbclient
import nbformat
import pytest
from helpers import ROOT


def pictures(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    return sum(
        bool({"image/png", "text/html"} & output.get("data", {}).keys()) for output in outputs
    )


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda p: p.name)
def test_a_notebook_runs_and_is_stored_with_its_pictures(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    assert pictures(notebook)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    assert pictures(notebook)
