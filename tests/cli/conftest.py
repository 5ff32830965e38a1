import pytest

from sparsec.cli.main import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def output(capsys):
    """Runs a command that must succeed, and gives what it printed."""

    def run(*arguments):
        status = main(arguments)
        out, err = capsys.readouterr()
        assert (status, err) == (0, "")
        return out

    return run


@pytest.fixture
def refusal(capsys):
    """Runs a command that must be refused, and gives its one message."""

    def run(*arguments):
        status = main(arguments)
        out, err = capsys.readouterr()
        assert (status, out) == (2, "") and err.startswith("sparsec: ") and err.count("sparsec: ") == 1
        return err

    return run
