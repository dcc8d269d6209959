import pytest


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """An empty kernel cache, with an empty library cache beside it."""
    monkeypatch.setenv("TORCHINDUCTOR_NPU_EXT_CACHE_DIR", str(tmp_path / "内核 cache"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("TORCHINDUCTOR_FORCE_DISABLE_CACHES", raising=False)
    return tmp_path / "内核 cache"


@pytest.fixture
def builder():
    """Makes build functions that write the given files, and counts their calls in `builder.calls`."""

    def make(files=None):
        def build(folder):
            assert not list(folder.iterdir())
            make.calls += 1
            for name, content in (files or {"data.json": b"{}"}).items():
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_bytes(content)

        return build

    make.calls = 0
    return make
