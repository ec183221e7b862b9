import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: needs a GPU; `make gpu-check` runs these")
    # The suite runs in two processes, which would otherwise fight over the cores.
    torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def rows_drawn_on_the_host(monkeypatch):
    """TorchRL's sampler draws on its storage's device, whose generator is not the CPU's."""
    draw = torch.randint
    monkeypatch.setattr(torch, "randint", lambda *a, device=None, **k: draw(*a, **k).to(device))
