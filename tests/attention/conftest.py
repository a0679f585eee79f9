import pytest

from tests.attention import targets


@pytest.fixture(params=targets.available(), ids=lambda target: target.name)
def target(request, monkeypatch):
    for name, value in request.param.environment.items():
        monkeypatch.setenv(name, value)
    for name, value in request.param.patches.items():
        monkeypatch.setattr(name, value)
    return request.param


@pytest.fixture(params=["edge_list", "matrix"])
def layout(request):
    return request.param
