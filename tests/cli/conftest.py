import pytest

from pysdnn import cli


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder, and returns what it printed to both streams."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        assert cli.main(line.split()) == status, capsys.readouterr()
        return "".join(capsys.readouterr())

    return run
