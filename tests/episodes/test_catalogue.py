import hashlib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread
from zipfile import ZipFile

import pytest

from relshot.episodes import BenchError, FewShotTask, catalogue, downloads
from relshot.episodes.catalogue import FEWREL, SEMEVAL, SEMEVAL_TEST, SEMEVAL_TRAIN
from relshot.episodes.tasks import TaskMaker
from relshot.methods.vector_files import GLOVE_ORIGIN, find_vectors


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The folder that a loopback server offers in place of the download host."""
    folder = tmp_path / "site"
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/"
    monkeypatch.setattr(downloads, "HOSTS", dict.fromkeys(downloads.HOSTS, url))
    yield folder
    server.shutdown()
    server.server_close()


@pytest.fixture
def pin(monkeypatch):
    def checksum(origin, name, content):
        digest = hashlib.sha256(content).hexdigest()
        monkeypatch.setitem(downloads.SHA256, f"{origin.folder}/{name}", digest)

    return checksum


@pytest.fixture
def served(site, groups, write, pin):
    path = write(site / FEWREL.address / "val_wiki.json", groups())
    pin(FEWREL, path.name, path.read_bytes())
    return path


def test_semeval_is_unpacked_from_its_archive_and_again_if_damaged(site, pin, marked, bare_home):
    archive, inner = SEMEVAL.archive
    path = site / SEMEVAL.address / archive
    path.parent.mkdir(parents=True)
    with ZipFile(path, "w") as zipped:
        for name, prefix in ((SEMEVAL_TRAIN, "a"), (SEMEVAL_TEST, "b")):
            content = marked(["Cause-Effect(e1,e2)", "Other"] * 10, prefix).encode()
            zipped.writestr(f"{inner}/{name}", content)
            pin(SEMEVAL, name, content)
    pin(SEMEVAL, archive, path.read_bytes())
    [first] = TaskMaker()("semeval")
    assert (first.default_items, first.notes) == (20, [])

    path.unlink()
    (bare_home / "downloads" / "semeval2010" / SEMEVAL_TEST).write_text("damaged")
    [second] = TaskMaker()("semeval")
    assert second.reported(20).fingerprint == first.reported(20).fingerprint


def test_semeval_without_a_download_points_to_the_demo(site):
    with pytest.raises(BenchError, match=r"semeval2010 .* --task classify --data demo"):
        TaskMaker()("semeval")


def test_a_missing_file_is_downloaded_once(served):
    first = FewShotTask("5w1s", "fewrel1")
    served.unlink()
    assert FewShotTask("5w1s", "fewrel1").reported(9).fingerprint == first.reported(9).fingerprint
    assert first.notes == []


@pytest.mark.parametrize("fault", ["absent", "altered"])
def test_a_failed_download_gives_the_two_ways_on(served, tmp_path, bare_home, fault):
    served.unlink() if fault == "absent" else served.write_text("{}")
    with pytest.raises(BenchError) as caught:
        FewShotTask("5w1s", "fewrel1")
    assert str(tmp_path / "data" / "fewrel") in str(caught.value)
    assert "--data demo" in str(caught.value)
    assert not list(bare_home.rglob("*.json"))


def test_a_users_differing_copy_is_used_and_marked(groups, write):
    write("data/fewrel/val_wiki.json", groups())
    assert FewShotTask("5w1s", "fewrel1").notes == ["unofficial copy of val_wiki.json"]


def test_the_pinned_checksums_are_the_real_files(real_data):
    for name in ("train_wiki.json", "val_wiki.json", "val_pubmed.json", "pubmed_unsupervised.json"):
        assert catalogue.locate(name) == (real_data / name, ())


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(BenchError, match="Did you mean demo"):
        FewShotTask("5w1s", "Dmeo")


def test_glove_is_downloaded_unless_user_has_it(site, pin, write):
    name, content = "glove.6B.100d.txt", b"the 0.1 0.2\n"
    with pytest.raises(BenchError, match="vectors=encoder"):
        find_vectors(name)
    archive = write(site / GLOVE_ORIGIN.address / "glove.6B.zip", "")
    with ZipFile(archive, "w") as zipped:
        zipped.writestr(name, content)
    pin(GLOVE_ORIGIN, archive.name, archive.read_bytes())
    pin(GLOVE_ORIGIN, name, content)
    assert find_vectors(name).read_bytes() == content
    own_copy = write(f"data/{name}", "the 0.3 0.4\n")
    assert find_vectors(name) == own_copy
