import pytest

from tests.attention import targets


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if hasattr(item, "callspec") and is_slow(item.originalname, **item.callspec.params):
            item.add_marker(pytest.mark.slow)


def is_slow(test, /, target=None, layout=None, shard=0, **_):
    """Interpreted kernels would take most of the suite's time, so their repetitive cases count as slow."""
    if not getattr(target, "is_interpreted", False):
        return False
    repeats_triton = target.backend == "cuda" and (layout == "matrix" or "compiled" in test)
    return repeats_triton or shard >= 2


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
