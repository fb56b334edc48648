import pytest


@pytest.fixture
def store(gfbacktest, tmp_path):
    """Imports a frame into the workspace."""

    def import_frame(frame, *options):
        frame.to_csv(tmp_path / "import.csv")
        gfbacktest("data", "import", tmp_path / "import.csv", *options)

    return import_frame


@pytest.fixture
def plugin(tmp_path):
    """Writes a file into the workspace's strategies/, with `gf` imported on its first line."""

    def write_plugin(name, code):
        path = tmp_path / "strategies" / f"{name}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"import gfbacktest as gf\n{code}", encoding="utf-8")
        return path

    return write_plugin


@pytest.fixture
def quick(small):
    """The `small` options as flags."""
    return [f"--{name}={value}" for name, value in small.items()]
