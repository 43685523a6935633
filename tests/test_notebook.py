"""The example notebook runs, and a notebook shows each figure once."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[1] / "examples" / "manuscript.ipynb"
SINGLE_FIGURE_SOURCES = ["result.plot()", "figure = result.plot()", "result.plot_roc()", "result.plot_roc().figure"]


@pytest.fixture(scope="module")
def cell_outputs(tmp_path_factory):
    """Return each code cell's outputs, keyed by the last line of its source."""
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    notebook.cells += [nbformat.v4.new_code_cell(source) for source in SINGLE_FIGURE_SOURCES[1:]]
    working_directory = tmp_path_factory.mktemp("notebook")
    with pytest.MonkeyPatch.context() as patch:
        # A backend set for the test run would replace the notebook's own.
        patch.delenv("MPLBACKEND", raising=False)
        NotebookClient(notebook, timeout=300, resources={"metadata": {"path": working_directory}}).execute()
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    return {cell.source.splitlines()[-1]: cell.outputs for cell in cells}


def test_notebook_is_committed_without_outputs():
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


def test_notebook_displays_result_table_and_methods(cell_outputs):
    assert "The new model is better" in cell_outputs["result"][0].data["text/html"]
    assert "Category NRI" in cell_outputs["result"][0].data["text/html"]
    assert "Category NRI" in cell_outputs["result.table()"][0].data["text/html"]
    assert "2,000 patients" in cell_outputs['print(result.methods(subjects="patients"))'][0].text


def test_notebook_writes_nothing_to_stderr(cell_outputs):
    assert not [output for outputs in cell_outputs.values() for output in outputs if output.get("name") == "stderr"]


@pytest.mark.parametrize("source", SINGLE_FIGURE_SOURCES)
def test_figure_is_displayed_once(cell_outputs, source):
    assert sum("image/png" in output.get("data", {}) for output in cell_outputs[source]) == 1
