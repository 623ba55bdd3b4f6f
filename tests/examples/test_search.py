import tracemalloc

import numpy as np
import pytest
from support.repository import load_example


@pytest.fixture
def search():
    return load_example("search")


@pytest.fixture
def run(search, tmp_path, capsys, monkeypatch):
    def run(words, files, *options):
        (tmp_path / "words").write_bytes(words)
        for name, data in files.items():
            (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "in" / name).write_bytes(data)
        status = search.main([str(tmp_path / "words"), str(tmp_path / "in"), *options])
        return status, capsys.readouterr().out.replace(str(tmp_path / "in"), "").replace("\\", "/").splitlines()

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.sample(1)
def test_matches_have_their_file_and_line(run, encoding):
    words = "café\r\n\r\n  two words \r\ncafé\r\n".encode(encoding)
    files = {"a": "x\r\nCAFé café\r\n\r\ntwo words".encode(), "empty": b"", "sub/b": b"\xff\0\ntwo words\n"}
    assert run(words, files) == (0, ["/a:2:café", "/a:4:two words", "/sub/b:2:two words"])
    assert run(words, files, "-i")[1].count("/a:2:café") == 2


def test_words_in_an_older_encoding_match_their_bytes(search, tmp_path):
    (tmp_path / "words").write_bytes(b"caf\xe9\r\n\xff\n")
    assert search.read_words(tmp_path / "words") == [b"caf\xe9", b"\xff"]


@pytest.mark.parametrize("block", [1, 7, 64, 300])
@pytest.mark.sample(1)
def test_blocks_and_batches_lose_and_repeat_nothing(run, search, block):
    search.BLOCK, search.MOST_MATCHES = block, 9
    data, words = bytes(np.random.default_rng(0).choice(list(b"aab\n"), 300).tolist()), [b"aaba", b"a", b"ba"]
    expected = [(data[:k].count(b"\n") + 1, word) for k in range(300) for word in words if data.startswith(word, k)]
    assert run(b"\n".join(words), {"f": data}) == (0, [f"/f:{line}:{word.decode()}" for line, word in expected])


def test_memory_is_bounded_by_the_block(run, search):
    search.BLOCK, files = 1 << 16, {"f": b"hay\n" * (1 << 21) + b"needle"}
    run(b"needle", files)
    tracemalloc.start()
    try:
        assert run(b"needle", {}) == (0, [f"/f:{2**21 + 1}:needle"])
        assert tracemalloc.get_traced_memory()[1] < len(files["f"]) // 4
    finally:
        tracemalloc.stop()


def test_the_status_tells_no_match_from_an_error(run):
    assert run(b"needle", {}) == (2, [])
    assert run(b"needle", {"f": b"hay"}) == (1, [])
    with pytest.raises(SystemExit, match="2"):
        run(b"\n", {})
