import pytest

from compilecheck.render.scrub import scrub


@pytest.mark.parametrize("user", ["max", "sum", "dev", "torch", "x"])
def test_code_is_never_changed_for_a_login_that_is_a_word_in_it(monkeypatch, user):
    monkeypatch.setenv("LOGNAME", user)
    code = (
        'import torch\ny = x.max(1).values/x.sum()/max(sum, 2)\nz = (y)/max/x\nopen("/dev/null")  # torch.max_pool1d\n'
    )
    assert scrub(code) == code


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ('File "/scratch/max/run/a.py", in max', 'File "/scratch/user/run/a.py", in max'),
        ("/tmp/torchinductor_max/ab/c.py", "/tmp/torchinductor_user/ab/c.py"),
        ("/tmp/pytest-of-max/a /data/max-runs/b", "/tmp/pytest-of-user/a /data/user-runs/b"),
        ("g++ -I/home/max/include -L/lustre/max/lib", "g++ -I.../include -L/lustre/user/lib"),
        ("/opt/env/site-packages/torch/max/max.py", ".../torch/max/max.py"),
        ("/srv/models/max_pool.py", "/srv/models/max_pool.py"),
    ],
)
def test_the_login_goes_from_paths(monkeypatch, text, scrubbed):
    monkeypatch.setenv("LOGNAME", "max")
    assert scrub(text) == scrubbed


def test_home_folders_and_credentials_go(monkeypatch):
    monkeypatch.setenv("LOGNAME", "jkowalska")
    text = 'File "/home/other/a.py" /u/x/env/lib/site-packages/torch/b.py torchinductor_jkowalska https://me:pw@host/x'
    assert scrub(text) == 'File ".../a.py" .../torch/b.py torchinductor_user https://host/x'


def test_a_cache_folder_outside_the_home_goes_too(monkeypatch):
    monkeypatch.setenv("COMPILECHECK_CACHE", "/projects/kestrel/cache")
    assert scrub('File "/projects/kestrel/cache/reduction/repro.py"') == 'File ".../reduction/repro.py"'
