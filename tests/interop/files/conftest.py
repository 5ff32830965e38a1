import pytest

from sparsec.interop.files import plain


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["as small", "as large"])
def either_parser(request, monkeypatch):
    """A text gives the same, whether or not it is large enough for the parser in C."""
    if request.param == "as large":
        monkeypatch.setattr(plain, "_WORTH_BUILDING", 0)
        monkeypatch.setattr(plain, "_WORTH_A_THREAD", 8)
