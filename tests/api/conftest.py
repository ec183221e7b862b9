import pytest
from matplotlib.figure import Figure


@pytest.fixture(autouse=True)
def _in_an_empty_folder_without_curves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Drawing would take most of a tiny run's time. The recipes' tests look at the curve.
    monkeypatch.setattr(Figure, "savefig", lambda _, path, **__: path.touch())
