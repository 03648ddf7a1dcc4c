import shlex

import pytest

from compilecheck import privacy


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(privacy, "_remembered", {})


def shown(command):
    words = shlex.split(command)
    privacy.remember(words)
    return privacy.hide(shlex.join(words))


@pytest.mark.parametrize(
    "command",
    [
        "train --hf-token {}",
        "train --hf_token={} --lr 0.1",
        "train -token {}",
        "train --use-auth-token {}",
        "train --wandb-key {} --password {}",
        "train --apiKey {}",
        "train --aws-secret-access-key {}",
        "env HF_TOKEN={} PGPASSWORD={} python train.py",
        "train +logger.wandb.api_key={}",
        "sweep x.py -p hf_token={}",
        "check -p t={} -- train --hf-token '{{t}}'",
        "sh -c 'cd src && python train.py --hf-token {}'",
        """train --config '{{"api_key": "{}", "lr": 1}}'""",
        "train --header 'Authorization: Bearer {}'",
        "train --data 'https://host/set?access_token={}&split=a'",
    ],
)
@pytest.mark.parametrize("secret", ["s3cr3t-value", "Tq"])
def test_a_secret_is_hidden_and_the_rest_stays(command, secret):
    assert shown(command.format(secret, f"{secret}2")) == shlex.join(shlex.split(command.format(*["REDACTED"] * 2)))


@pytest.mark.parametrize(
    "command",
    [
        "train --max-tokens 5 --tokenizer gpt2 --max_new_tokens=128 --tokens-per-batch 1000000",
        "train --eos-token endoftext --pad_token '<pad>' --token 5 --token-dropout 0.1 --per-token fp8_e4m3",
        "train --sort-key validation_loss --key-dim 64 --key attention --inductor-pass fuse_attention",
        "train --token-file secrets.txt --use-auth-token --model bert-base-uncased --author someone",
        "train --no-token positional --hf-token /dev/null --data https://host:8080/a@b",
    ],
)
def test_ordinary_arguments_stay(command):
    assert shown(command) == command and not privacy.holds_secret(shlex.split(command))


@pytest.mark.parametrize("secret", ["it's a 'pass' word", 'back\\slash"é', "p@ss/w0rd$"])
def test_a_secret_is_hidden_however_it_comes_back(secret):
    privacy.remember(["--password", secret])
    for text in (shlex.quote(secret), f"ValueError: bad login {secret!r}", f"refused: {secret}."):
        assert "REDACTED" in privacy.hide(text) and secret[-4:] not in privacy.hide(text)


def test_secrets_of_the_environment_and_of_urls(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "from-the-environment")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "not-a-secret")
    privacy.remember_environment()
    privacy.remember(["--index", "https://me:hunter22@host/simple"])
    text = "from-the-environment not-a-secret hunter22 redis://:p@ss@host/0 https://a:b/c@host/x"
    assert privacy.hide(text) == "REDACTED not-a-secret REDACTED redis://host/0 https://host/x"


def test_secrets_that_nobody_told_of():
    assert privacy.hide(f"x.py --hf-token abcdefgh1 ghp_{'a1' * 18}") == "x.py --hf-token REDACTED REDACTED"
    assert privacy.hide("x.py --hf-token REDACTED: a title") == "x.py --hf-token REDACTED: a title"
    code = 'token = tokens[0]\nf(token=next_token, key=key)\nerror("--hf-token is required")'
    assert privacy.hide(code) == code
