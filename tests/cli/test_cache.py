from topi.util import disk


def test_it_shows_and_clears_its_own_files_alone(command, tmp_path, monkeypatch):
    monkeypatch.setenv("OPDEF_CACHE_DIR", str(tmp_path))
    (tmp_path / "notes.txt").write_text("mine")
    for kind, key in ("llvm", 1), ("llvm", 2), ("cubin", 1):
        disk.write(kind, (key,), b"code")

    def kinds(line):
        folder, *rows = command(line).out.splitlines()
        assert folder == str(tmp_path)
        return [row.split()[:2] for row in rows]

    assert kinds("cache") == [["cubin", "1"], ["llvm", "2"]]
    assert kinds("cache --clear cubin") == [["llvm", "2"]]
    assert kinds("cache --clear") == []
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_it_says_when_it_is_off(command, monkeypatch):
    monkeypatch.setenv("OPDEF_CACHE_DIR", "")
    assert "off" in command("cache --clear").out
