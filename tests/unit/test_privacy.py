import base64
import hashlib
import random
import shlex
import socket
import string
import subprocess
import sys
from pathlib import Path

import pytest

from compilecheck import privacy
from compilecheck.targets import command as commands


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
        "train --hf_token_write {} --creds {}",
        "train --api-keys {} --lr 3",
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


def test_an_option_may_take_several_keys():
    assert shown("train --api-keys first-1 second-2 --lr 3") == "train --api-keys REDACTED REDACTED --lr 3"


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


def random_key(length, letters=string.ascii_letters + string.digits, seed=0):
    return "".join(random.Random(seed).choices(letters, k=length))


HEX = "0123456789abcdef"
KEYS = [
    random_key(40, HEX),
    random_key(32),
    random_key(32, string.ascii_lowercase + string.digits),
    f"rk_live_{random_key(24)}",
    f"{random_key(32, HEX)}-us12",
    base64.b64encode(random.Random(1).randbytes(30)).decode(),
]


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("text", ["L['cfg']['tracker'] == '{}'", "ValueError: {} was refused.", '"a\\n{}"'])
def test_a_key_is_hidden_by_its_form_and_no_service_is_asked(monkeypatch, key, text):
    monkeypatch.delattr(socket, "socket")
    monkeypatch.delattr(socket, "getaddrinfo")
    assert privacy.hide(text.format(key)) == text.format("REDACTED")


@pytest.mark.parametrize(
    "text",
    [
        'WANDB_API_KEY = "{}"',
        'os.environ["HF_TOKEN"] = "{}"',
        "login(user='me', password='{}')",
        "L['cfg']['client_key'] == '{}'",
        'db_pass: str = "{}"',
    ],
)
def test_a_value_is_hidden_beside_its_name_and_from_then_on(text):
    assert privacy.hide(text.format("hunter-22")) == text.format("REDACTED")
    assert privacy.hide("refused: hunter-22") == "refused: REDACTED"


def test_a_private_key_and_a_key_that_was_cut_short():
    block = "-----BEGIN RSA PRIVATE KEY-----{}-----END RSA PRIVATE KEY-----"
    assert privacy.hide(block.format(f"\n{random_key(64)}\nabc=\n")) == block.format("REDACTED")
    privacy.remember(["--wandb-key", KEYS[0]])
    assert privacy.hide(f"x == '{KEYS[0][:25]}...") == "x == 'REDACTED..."


SHA1, SHA256 = hashlib.sha1(b"").hexdigest(), hashlib.sha256(b"").hexdigest()
INDUCTOR = "c" + base64.b32encode(hashlib.sha256(b"").digest()).decode().lower()[:51]
NO_SECRETS = [
    SHA1,
    f'{{"git_version":"{SHA1}","key":"{SHA256}","signature":"6225bdb0","has_payload": "{SHA1[:32]}"}}',
    f"https://github.com/pytorch/pytorch/compare/{SHA1}...{SHA1}",
    f"/data/hub/models--a--b/snapshots/{SHA1}/modeling.py /tmp/torchinductor_me/x2/{INDUCTOR}.main.cpp",
    f"""'backend_hash': '{SHA256.upper()}', "key": "{INDUCTOR}" """,
    "triton_per_fused__native_batch_norm_legit_no_training_add_convolution_max_pool2d_with_indices_12",
    "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64_warpgroupsize1x1x1_execute_segment_k_off",
    "Qwen2VLForConditionalGeneration Wav2Vec2ForXVectorClassification l_self_modules_layer1_modules_0_parameters_",
    "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_11FillFunctorIfEE at 0x00007f3a5c2b1d40",
    "x = torch.tensor([0.12345678901234567890, -1.7976931348623157e+308])",
    'eos_token="<|endoftext|>", tokenizer="gpt2-xl-v2", key="layer1_weight", token="cls", api_key="OPENAI_API_KEY"',
]


@pytest.mark.parametrize("text", NO_SECRETS)
def test_what_a_compiler_prints_stays(text):
    assert privacy.hide(text) == text


def test_the_scanner_is_not_loaded_for_ordinary_text():
    code = "import sys; from compilecheck import privacy; privacy.hide(sys.argv[1]); print(*sys.modules)"
    text = "\n".join(NO_SECRETS[1:2] + NO_SECRETS[3:-1])
    loaded = subprocess.run([sys.executable, "-c", code, text], capture_output=True, text=True, check=True).stdout
    assert "compilecheck.scanner" in loaded and "detect_secrets" not in loaded


@pytest.mark.parametrize("file", ["proj/train.py", "proj/train/__main__.py"])
def test_a_secret_in_the_module_that_a_command_runs(file):
    Path(file).parent.mkdir(parents=True)
    Path(file).write_text('DB_PASSWORD = "tiger-lily-77"')
    commands.read([sys.executable, "-m", "proj.train"])
    assert privacy.hide("no access with tiger-lily-77") == "no access with REDACTED"
