import os
import shutil
from concurrent.futures import ThreadPoolExecutor

from rayflow.protocol.work import Code
from rayflow_actors.parser.files import dag_files
from rayflow_actors.parser.reads import MAX_FILE_BYTES
from rayflow_actors.parser.tree import WATCHED, Budget, Tree
from rayflow_storage.checkouts import Checkouts
from rayflow_storage.files import Files
from rayflow_storage.snapshots import SnapshotWriter, read_file


def store(project, files=None, previous=None, budget=WATCHED, required=()):
    writer = SnapshotWriter(files or Files(project.settings.storage_url), previous)
    tree = Tree(str(project.folder), project.settings, budget, writer.keep)
    tree.require(required)
    tree.refresh()
    for path, entry in tree.changes.items():
        writer.set(path, entry)
    return Code(snapshot=writer.save(), file="a.py", origin=str(project.folder))


def stored_bytes(project):
    return [path.read_bytes() for path in (project.settings.home / "storage").rglob("*") if path.is_file()]


def test_a_checkout_needs_nothing_from_the_folder(project, storage_url, tmp_path):
    texts = {"a.py": "A = 1", "sql/deep/q.sql": "select 1", "same.sql": "select 1", "empty": "", "caf\udce9": "x"}
    for name, text in texts.items():
        project.write(name, text)
    project.write("run.sh", "true").chmod(0o755)
    (project.folder / "out").mkdir()
    files = Files(storage_url)
    code = store(project, files)
    shutil.rmtree(project.folder)

    folder = Checkouts(files, tmp_path / "cache")(code)

    assert {name: (folder / name).read_text() for name in texts} == texts
    assert (folder / "run.sh").stat().st_mode & 0o100 and not (folder / "a.py").stat().st_mode & 0o100
    assert (folder / "out").is_dir()
    assert read_file(files, code) == b"A = 1"


def test_many_files_cost_three_writes_and_an_edit_stores_only_what_changed(project):
    for number in range(500):
        project.write(f"f{number}.py", f"# original {number}")
    first = store(project)
    assert len(stored_bytes(project)) == 3
    assert store(project) == first

    project.write("f7.py", "# edited")
    second = store(project, previous=first.snapshot)

    assert sum(b"# original" in content for content in stored_bytes(project)) == 1
    assert (project.checkout(first) / "f7.py").read_text() == "# original 7"
    assert (project.checkout(second) / "f7.py").read_text() == "# edited"
    assert (project.checkout(second) / "f8.py").read_text() == "# original 8"


def test_hidden_and_large_files_open_but_are_not_stored(project):
    project.write(".env", "SECRET")
    project.write(".private/helper.py", "H = 1")
    project.write(".private/key", "SECRET")
    os.truncate(project.write("large.bin", "SECRET"), MAX_FILE_BYTES + 1)
    os.mkfifo(project.folder / "pipe")
    for name in ("__pycache__/a.pyc", ".git/config", "env/pyvenv.cfg"):
        project.write(name, "SECRET")

    folder = project.checkout(store(project, required=[".private/helper.py"]))

    assert sorted(os.listdir(folder)) == [".env", ".private", "large.bin", "pipe"]
    assert (folder / ".env").read_text() == (folder / ".private/key").read_text() == "SECRET"
    assert not (folder / ".private/helper.py").is_symlink()
    assert not any(b"SECRET" in content for content in stored_bytes(project))


def test_the_home_folder_is_left_out(project):
    project.write("state/secret", "x")
    project.write("a.py", "")
    project.settings = project.settings.model_copy(update={"home": project.folder / "state"})

    assert os.listdir(project.checkout(store(project))) == ["a.py"]


def test_beyond_the_budget_only_required_files_are_copied(project):
    for name in ("a.txt", "b.txt", "c.txt", "far/data.txt", "lib/deep/helper.py"):
        project.write(name, name)

    folder = project.checkout(store(project, budget=Budget(entries=2, size=5), required=["lib/deep/helper.py"]))

    assert [(folder / name).is_symlink() for name in ("a.txt", "b.txt", "c.txt", "far")] == [False, True, True, True]
    assert (folder / "far/data.txt").read_text() == "far/data.txt"
    assert (folder / "lib/deep/helper.py").resolve().is_relative_to(folder)


def test_links_are_followed_but_not_in_circles(project, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    (shared / "util.py").write_text("U = 1")
    (shared / "back").symlink_to(project.folder)
    for name, target in {"lib": shared, "up": tmp_path, "self": "self", "dangling": "nowhere"}.items():
        (project.folder / name).symlink_to(target)

    folder = project.checkout(store(project))

    assert (folder / "lib/util.py").resolve().is_relative_to(folder)
    assert (folder / "lib/back").is_symlink() and (folder / "up").is_symlink()


def test_a_file_that_changes_all_the_time_stops_being_copied(project):
    kept = []
    tree = Tree(str(project.folder), project.settings, WATCHED, lambda content: kept.append(content) or str(content))
    for number in range(100):
        project.write("server.log", str(number))
        tree.refresh(["server.log"])

    assert len(kept) < 25 and tree.changes["server.log"].kind == "link"


def test_the_cache_is_bounded_but_keeps_what_is_in_use(project, tmp_path):
    files, cache, codes = Files(project.settings.storage_url), tmp_path / "cache", []
    for number in range(10):
        project.write("a.py", str(number))
        codes.append(store(project))
    in_use = Checkouts(files, cache)(codes[0])

    worker = Checkouts(files, cache, spare=2, hold=1)
    for number, code in enumerate(codes):
        assert (worker(code) / "a.py").read_text() == str(number)

    assert (in_use / "a.py").read_text() == "0"
    assert len(list(cache.glob("*/*/"))) == 5  # Two spare, two held, and the new one.
    assert (worker(codes[1]) / "a.py").read_text() == "1"


def test_only_the_latest_sources_keep_spare_folders(project, tmp_path):
    project.write("a.py", "")
    code, worker = store(project), Checkouts(Files(project.settings.storage_url), tmp_path / "cache", hold=1)

    for number in range(20):
        worker(Code(snapshot=code.snapshot, file=code.file, origin=f"/source/{number}"))

    assert len(list(tmp_path.glob("cache/*/*/"))) <= 10  # Eight sources, and perhaps the two that were held.


def held_in(folder):
    def describe(path):
        return os.readlink(path) if path.is_symlink() else (path.is_dir() or path.read_text(), path.stat().st_mode)

    return {str(path.relative_to(folder)): describe(path) for path in folder.rglob("*")}


def test_an_edit_rewrites_only_what_differs_from_a_spare_folder(project, tmp_path):
    files, stamps = Files(project.settings.storage_url), set()
    worker = Checkouts(files, tmp_path / "cache", hold=1)
    project.write("lib/same.py", "same")
    for number in range(12):
        project.write("a.py", str(number))
        folder = worker(store(project))
        assert (folder / "a.py").read_text() == str(number)
        status = (folder / "lib/same.py").stat()
        stamps.add((status.st_ino, status.st_ctime_ns))

    assert len(stamps) == 4  # The held one, two that are left as they are, and the one that is turned.


def test_a_folder_that_is_used_again_keeps_nothing_of_its_old_version_or_its_tasks(project, tmp_path):
    files, outside = Files(project.settings.storage_url), tmp_path / "outside"
    outside.mkdir()
    (outside / "kept").write_text("kept")
    worker = Checkouts(files, tmp_path / "cache", hold=1)
    for number in range(9):
        shutil.rmtree(project.folder)
        for name in ("edited", "gone", "opened", "swapped/in", "lib/in", f"only{number}/deep/file", ".link"):
            project.write(name, "text")
        project.write("kind" if number % 3 else "kind/folder", "text")
        project.write("run.sh", "true").chmod(0o755 if number % 3 else 0o644)
        code = store(project)

        folder = worker(code)
        assert held_in(folder) == held_in(Checkouts(files, tmp_path / f"fresh{number}")(code))

        (folder / "edited").write_text("other text")
        (folder / "gone").unlink()
        (folder / "opened").chmod(0o777)
        shutil.rmtree(folder / "swapped")
        (folder / "swapped").symlink_to(outside)
        (folder / "left/over").mkdir(parents=True)
        for name in ("left", "lib"):
            (folder / name).chmod(0o555)

    assert os.listdir(outside) == ["kept"]


def test_those_who_ask_at_once_share_one_whole_checkout(project, tmp_path):
    for number in range(200):
        project.write(f"f{number}", str(number))
    code, files = store(project), Files(project.settings.storage_url)

    def look(_):
        folder = Checkouts(files, tmp_path / "cache")(code)
        return folder.stat().st_ino, len(os.listdir(folder))

    with ThreadPoolExecutor(6) as threads:
        ((_, count),) = set(threads.map(look, range(6)))
    assert count == 200


def test_ignore_files_decide_what_is_imported_but_not_what_is_stored(project):
    for name in ("a", "old/b", "old/keep_b", "x_test", "team/y_test", "team/z_test", "team/top", "top", ".hidden/h"):
        project.write_dag(f"{name}.py")
    project.write("plain.py", "import os")
    (project.folder / ".airflowignore").write_bytes(
        b"\xef\xbb\xbfold/\r\n!keep_*\r\n*_test.py # why\r\n/top.py\r\n!\r\n"
    )
    project.write("team/.airflowignore", "!z_test.py")

    found = [str(path.relative_to(project.folder)) for path in dag_files(project.folder, project.settings)]

    assert found == ["a.py", "team/top.py", "team/z_test.py"]
    assert not (project.checkout(store(project)) / "old/b.py").is_symlink()
