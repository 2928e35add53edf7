import pytest

from rayflow.errors import BadInput
from rayflow.settings import load_settings


@pytest.fixture
def write(home, tmp_path, monkeypatch):
    home.mkdir()
    monkeypatch.chdir(tmp_path)
    return lambda text, folder=home: (folder / "rayflow.toml").write_bytes(text.encode())


def test_the_environment_beats_the_working_folder_which_beats_the_home(write, tmp_path, monkeypatch):
    write("shards = 3\nstop_grace = 3\nparse_timeout = 3")
    write("shards = 4\nstop_grace = 4", tmp_path)
    monkeypatch.setenv("RAYFLOW_SHARDS", "5")
    settings = load_settings()

    assert (settings.shards, settings.stop_grace, settings.parse_timeout) == (5, 4, 3)


def test_a_file_saved_on_windows_is_read(write):
    write('\ufeff[queues.big]\r\nmemory = "8Gi"\r\n')

    assert {name: queue.memory for name, queue in load_settings().queues.items()} == {
        "default": 100 * 2**20,
        "big": 2**33,
    }


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[queues.gpu]\nnum_gpu = 1", r"queues.gpu.num_gpu in rayflow.toml \(did you mean num_gpus\?\)"),
        ("shards = 0", "shards: Input should be greater"),
        ('[queues.big]\nmemory = "lots"', "'lots' is not an amount of memory"),
        ('other_database_url = "postgresql://west/db"', "needs the setting site"),
        ("shards = ", r"rayflow.toml: .*"),
    ],
)
def test_a_bad_setting_is_named(write, text, complaint):
    write(text)

    with pytest.raises(BadInput, match=complaint):
        load_settings()
