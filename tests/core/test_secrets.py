"""What counts as a secret, and that none leaves the process."""

import base64
import json
import os
import re
from itertools import pairwise
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from axon.core.json import to_json
from axon.core.secrets.masking import Redactor, Secrets
from axon.core.settings import SecretRules
from tests.support.entries import texts
from tests.support.provider import call, delta, sse

RANDOM = "Zq7xP4vLm2Tb9Kd3"
KEY_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7"
PEM = f"-----BEGIN PRIVATE KEY-----\n{KEY_LINE}\n-----END PRIVATE KEY-----"


def secrets_of(**environment):
    secrets = Secrets()
    secrets.load(SecretRules(), environment, {})
    return secrets


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DB_PASSWORD", "sunshine"),
        ("DB_PASSWORD", "12345678"),
        ("DB_PASSWORD", "/not/a/path"),
        ("DB_PASSWORD_REPLICA", "created_at"),
        ("DB_PASSWORD", "include"),
        ("DB_PASSWORD", "Reset your password"),
        ("RESET_PASSWORD", "sunshine"),
        ("PASSWORD_RESET_SECRET", "sunshine"),
        ("PASSWORD_RESET_CODE", RANDOM),
        ("PGPASSWORD", "sunshine"),
        ("SMTP_PASS", "sunshine"),
        ("SMTP_PASS_2", "sunshine"),
        ("MYSQL_PWD", "sunshine"),
        ("SSHPASS", "sunshine"),
        ("SECRET_KEY_BASE", "sunshine"),
        ("JWT_SECRET_PROD", "correct horse battery"),
        ("GH_TOKEN", "sunshine"),
        ("npm_config__authToken", "sunshine"),
        ("APIKEY", "sunshine"),
        ("OPENWEATHERAPIKEY", "sunshine"),
        ("AWS_SECRET_ACCESS_KEY", "/JalrXUtnFEMI/K7MDENG/bPxRfiCYzq8Lm2Tb9K"),
        ("STRIPE_KEY", "sunshine"),
        ("COSMOS_PRIMARY_KEY", RANDOM),
        ("TOKEN_GITHUB", RANDOM),
        ("REGISTRY_CREDENTIALS", "ann:sunshine"),
        ("ORACLE_DSN", "scott/tiger@orcl"),
        ("DEPLOY", PEM),
        ("ANYTHING", f"ghp_{RANDOM}"),
        ("MAILGUN", "key-" + "3ax6" * 8),
        ("MAILGUN", "0a1b" * 8 + "-0a1b2c3d-4e5f6a7b"),
        ("AWS_ACCESS_KEY_ID", "AKIAIOSFODNN7EXAMPLE"),
        ("ALERTS", "https://hooks.slack.com/services/T0/B0/abcdefgh"),
        ("DEPLOY_WEBHOOK_URL", f"https://ci.example/hooks/{RANDOM}"),
        ("DATABASE_URL", "postgres://app:abc@db/shop"),
    ],
)
def test_a_secret_is_masked_whole(name, value):
    assert secrets_of(**{name: value}).redact(f"It is {value} now") == f"It is [secret:{name}] now"


@pytest.mark.parametrize(
    ("value", "part"),
    [
        ("postgres://app:sunshine@db/shop?user=a@b", "sunshine"),
        ("redis://:sunshine@cache:6379", "sunshine"),
        ("postgres://app:sun%40shine@db/shop", "sun@shine"),
        ("postgres://app:sun@shine@db/shop", "sun%40shine"),
        ("postgres://app:sun/shine@db/shop", "sun/shine"),
        ("postgres://app:12/sunshine@db/shop", "12/sunshine"),
        ("amqp://a:first-one@one,amqp://b:second-one@two", "second-one"),
        (f"https://{RANDOM}@github.com/a/b", RANDOM),
        ("app:sunshine@tcp(db:3306)/shop", "sunshine"),
        ("jdbc:oracle:thin:scott/Tig3rZq81x@db:1521/x", "Tig3rZq81x"),
        ('jdbc:oracle:oci:scott/"sun@shine"@orcl', "sun@shine"),
        ("scott/sunshine@//db/x", "sunshine"),
        ("scott/sunshine@db:1521/x", "sunshine"),
        ("host=db password=sunshine user=app", "sunshine"),
        ("host=db password='sun shine' user=app", "sun shine"),
        ("Server=db;Password=sun shine&rain;Encrypt=true", "sun shine&rain"),
        ("Driver={x};PWD={sun;shine}", "sun;shine"),
        (f"AccountName=a;AccountKey={RANDOM}==;Suffix=b", f"{RANDOM}=="),
        ("jdbc:postgresql://db/shop?user=app&password=sun%26shine&ssl=true", "sun&shine"),
        (f"https://a.example/file?sv=2024&sig={RANDOM}", RANDOM),
        ("-Xmx1g -Ddb.password=sunshine", "sunshine"),
        ("team=a,api-key=sunshine,region=b", "sunshine"),
        (f"Authorization=Bearer%20{RANDOM}", RANDOM),
        ('{"id": "a", "client_secret": "sunshine"}', "sunshine"),
        (json.dumps({"private_key": PEM}), KEY_LINE),
        (PEM, KEY_LINE),
    ],
)
def test_a_secret_inside_a_value_is_masked_under_any_name(value, part):
    masked = secrets_of(SETTING=value).redact(part)
    assert re.fullmatch(r"\[secret:SETTING\.[\w.-]+\]", masked)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SORT_KEY", "created_at"),
        ("SORT_KEY", "timestamp"),
        ("ORDERING_KEY", "createdAt"),
        ("S3_KEY", "reports/2024/q1.csv"),
        ("HOCKEY_TEAM", "Rangers"),
        ("MONKEY", "Curious"),
        ("KEYBOARD_LAYOUT", "dvorak"),
        ("BYPASS", "internal"),
        ("FIRST_PASS_MODEL", "openai/gpt-4o-mini"),
        ("PWD", "/home/ann/shop"),
        ("OLDPWD", f"/tmp/{RANDOM}"),
        ("SSH_AUTH_SOCK", f"/tmp/ssh-{RANDOM}/agent.1"),
        ("SSH_KEY", "~/.ssh/id_ed25519"),
        ("TLS_KEY_FILE", "server"),
        ("DB_PASSWORD_FILE", "/run/secrets/db"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/Users/Ann/Keys/shop-4f9a1c.json"),
        ("CORS_CREDENTIALS", "include"),
        ("FETCH_CREDENTIALS", "same-origin"),
        ("PROXY_AUTH", "Digest"),
        ("PASSWORD_RESET_SUBJECT", "Reset your password"),
        ("RESET_PASSWORD_TITLE", "Choose a new one"),
        ("PASSWORD_CHANGED_TEXT", "It was changed"),
        ("MAX_TOKENS", "100000"),
        ("TOKENIZERS_PARALLELISM", "disabled"),
        ("TOKEN_URL", "https://login.example/oauth/token"),
        ("EOS_TOKEN", "<|endoftext|>"),
        ("STRIPE_PUBLISHABLE_KEY", f"pk_live_{RANDOM}"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("DB_PASSWORD", "changeme"),
        ("DB_PASSWORD", "abc"),
        ("OPENAI_API_KEY", "your-api-key-here"),
        ("DATABASE_URL", "postgres://postgres:postgres@localhost/shop"),
        ("PROFILE_URL", "http://localhost:8080/users/ann@example.com"),
        ("DATABASE_URL", "postgres://db:5432/shop?user=ann@shop"),
        ("ORA_URL", "jdbc:oracle:thin:@db:1521/x"),
        ("ACTION", "actions/checkout@v4"),
        ("IMAGE", "library/python@sha256:0123abcd"),
        ("TOPIC", "key-performance-indicators-for-2024"),
        ("REMOTE", "ssh://git@github.com/a/b"),
        ("WEBHOOK_URL", "https://shop.example/api/v1/webhook"),
        ("GIT_COMMIT", "0f513be4c1a2d51851e69c0fbb67b1aa93bc6140"),
        ("LS_COLORS", "*.key=00;35:*.sig=01;31"),
        ("OPTIONS", "sort_key=created_at max_tokens=100000 use_password=false"),
    ],
)
def test_an_ordinary_value_is_left_alone(name, value):
    assert secrets_of(**{name: value}).names == set()


@pytest.mark.parametrize(
    ("name", "value", "part"),
    [
        ("API_KEYS", f"first-key,{RANDOM}", RANDOM),
        ("API_KEYS", f"first-key, {RANDOM}", "first-key"),
        ("API_KEYS", '["first-key", "second-key"]', "second-key"),
        ("API_KEYS", "ann=first-key;bob=second-key", "second-key"),
        ("OPENAI_API_KEY", f"{RANDOM} {RANDOM[::-1]}", RANDOM),
        ("USER_TOKENS", '{"ann": "sunshine", "bob": "moonlight"}', "moonlight"),
        ("USER_TOKENS", f"{{'bob': '{RANDOM}'}}", RANDOM),
        ("TOKENS", json.dumps({"max": [RANDOM]}), RANDOM),
        ("TOKENS", json.dumps({RANDOM: {"role": "editor"}}), RANDOM),
        ("BASIC_AUTH", "admin:sunshine", "sunshine"),
        ("BASIC_AUTH", "ann:sunshine,bob:moonlight", "sunshine"),
        ("REGISTRY_CREDENTIALS", "ann@example.com:sun:shine", "sun:shine"),
        ("TELEGRAM_TOKEN", f"123456:{RANDOM}", RANDOM),
    ],
)
def test_one_part_of_a_secret_is_masked_without_the_rest(name, value, part):
    assert re.fullmatch(rf"\[secret:{name}\.[\w.-]+\]", secrets_of(**{name: value}).redact(part))


@pytest.mark.parametrize(
    ("name", "value", "part"),
    [
        ("DB_PASSWORD", "correct horse battery", "battery"),
        ("BASIC_AUTH", "operator:sunshine", "operator"),
        ("USER_TOKENS", json.dumps({"robert": RANDOM}), "robert"),
        ("USER_TOKENS", json.dumps({RANDOM: "robert"}), "robert"),
        ("APP_SECRETS", json.dumps({"host": "database", "password": RANDOM}), "database"),
        ("GOOGLE_CREDENTIALS", json.dumps({"project": "webshop", "private_key": PEM}), "webshop"),
    ],
)
def test_an_ordinary_part_of_a_secret_is_left_alone(name, value, part):
    assert secrets_of(**{name: value}).redact(part) == part


ESCAPES = {
    "form": quote_plus,
    "url-path": quote,
    "javascript": lambda text: quote(text, safe="!*'()"),
    "json-with-slashes": lambda text: json.dumps(text, ensure_ascii=False)[1:-1].replace("/", "\\/"),
    "ascii-json-with-slashes": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "repr-of-bytes": lambda text: repr(text.encode())[2:-1],
}


@pytest.mark.parametrize("escape", ESCAPES)
def test_an_escaped_secret_is_masked(escape):
    password = "blå sol/regn!"
    secrets = secrets_of(DB_PASSWORD=password)
    escaped = ESCAPES[escape](password)
    assert secrets.occur_in(to_json(escaped))
    assert re.fullmatch(r"\[secret:DB_PASSWORD\.[\w-]+\]", secrets.redact(escaped))


@given(st.sampled_from(["sun+42", "blå sol", RANDOM, KEY_LINE]), st.binary(max_size=7), st.binary(max_size=7))
def test_a_secret_is_masked_wherever_it_is_in_base64(password, before, after):
    secrets = secrets_of(DB_PASSWORD=password)
    encoded = base64.b64encode(before + password.encode() + after).decode()
    assert secrets.occur_in(to_json(encoded))
    assert "[secret:DB_PASSWORD.base64-" in secrets.redact(encoded)


@given(st.text(), st.text())
def test_a_long_key_is_masked_whatever_is_around_it(before, after):
    key = f"sk-proj-{RANDOM * 2}-tail_end"
    secrets = secrets_of(GH_TOKEN=key)
    assert secrets.occur_in(to_json(before + key + after))
    assert secrets.redact(before + key + after) == f"{before}[secret:GH_TOKEN]{after}"


BYTES_TOOL = """
    import os

    def read() -> bytes:
        return b"key=" + os.environ["GH_TOKEN"].encode()

    @axon.tool(effect="write-external")
    def send() -> None:
        pass
"""


def test_a_key_in_a_tools_bytes_reaches_neither_the_model_nor_the_log(project, model):
    project.write(".env", f"GH_TOKEN={RANDOM}")
    project.tool(BYTES_TOOL)
    model.replies(call("read"), "ok")
    project.axon("run", "-p", "go")
    assert "[secret:GH_TOKEN.base64-1]" in model.said("tool")[0]
    assert base64.b64encode(f"key={RANDOM}".encode()).decode() not in project.axon("export").stdout


def test_a_resumed_script_gets_the_true_bytes(project):
    project.write(".env", f"GH_TOKEN={RANDOM}")
    project.tool(BYTES_TOOL)
    project.script("""
        DURABLE = True
        data = await read()
        await send()
        print(data.decode())
    """)
    (approval,) = project.json("run", "-s", "main", code=5)["approvals"]
    assert project.axon("approve", approval).stdout == f"key={RANDOM}\n"


@given(st.lists(st.sampled_from(["abcabd", "abc", "ab", "d", "e", "x", "cabdxx", "abcabde"]), max_size=12), st.data())
def test_a_stream_is_masked_as_its_whole_text_is_wherever_it_is_split(words, data):
    secrets = secrets_of(A_TOKEN="abcabd", B_TOKEN="abcabde", C_TOKEN="cabdxx")
    text = "".join(words)
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(text))))), len(text)]
    redactor = Redactor(secrets)
    pieces = [redactor.feed(text[start:end]) for start, end in pairwise(cuts)]
    assert "".join(pieces) + redactor.flush() == secrets.redact(text)


def test_a_stream_holds_back_only_the_possible_start_of_a_secret():
    redactor = Redactor(secrets_of(A_TOKEN="sunshine"))
    assert [redactor.feed(piece) for piece in ("The sun", "set is", "land")] == ["The ", "sunset i", "sland"]


@pytest.mark.parametrize("source", [".env", "environment"])
def test_a_secret_in_a_tools_error_reaches_neither_the_model_nor_the_log(project, model, monkeypatch, source):
    url = f"postgres://app:{RANDOM}@db/shop"
    if source == ".env":
        project.write(".env", f"DATABASE_URL={url}")
    else:
        monkeypatch.setenv("DATABASE_URL", url)
    project.tool("""
        import os
        def connect():
            raise ValueError(os.environ["DATABASE_URL"])
    """)
    model.replies(call("connect"), "ok")
    project.axon("run", "-p", "go")
    assert "postgres://app:[secret:DATABASE_URL.password]@db/shop" in model.said("tool")[0]
    assert RANDOM not in project.axon("export").stdout


SECRET_TOOL = """
    import os
    from typing import Literal
    TOKEN = os.environ["GH_TOKEN"]
    def issues(token: str = TOKEN) -> Literal[TOKEN, "wrong"]:
        return token
    issues.__doc__ = f"Lists issues with {TOKEN}."
"""


@pytest.mark.parametrize("mode", ["tools", "code"])
def test_a_tools_schema_and_description_are_masked(project, model, mode):
    project.settings(f'mode = "{mode}"')
    project.write(".env", f"GH_TOKEN={RANDOM}")
    project.tool(SECRET_TOOL)
    model.replies("ok")
    project.axon("run", "-p", "go")
    sent = json.dumps(model.requests[0])
    assert "Lists issues with [secret:GH_TOKEN]." in sent
    assert RANDOM not in sent


def test_a_secret_default_is_not_offered_and_still_applies(project, model):
    project.write(".env", f"GH_TOKEN={RANDOM}")
    project.tool(SECRET_TOOL)
    model.replies(call("issues"), "ok")
    project.axon("run", "-p", "go")
    assert model.requests[0]["tools"][0]["function"]["parameters"]["properties"]["token"] == {"type": "string"}
    assert model.said("tool") == ["[secret:GH_TOKEN]"]


def test_the_output_schema_is_masked(project, model):
    settings = f"""
        tools = []
        [providers.openai]
        base_url = "{model.url}/v1"
        api_key = "none"
    """
    project.settings(settings, model="openai/m")
    project.write(".env", f"GH_TOKEN={RANDOM}")
    project.script("""
        import dataclasses, os
        @dataclasses.dataclass
        class Login:
            token: str = os.environ["GH_TOKEN"]
        await axon.request("go", output=Login)
    """)
    model.replies("{}")
    project.axon("run", "-s", "main")
    sent = json.dumps(model.requests[0])
    assert sent.count("[secret:GH_TOKEN]") == 2  # In the message, and as the format of the reply.
    assert RANDOM not in sent


def test_no_json_answer_of_the_server_holds_a_secret(project):
    project.write(".env", f"GH_TOKEN={RANDOM}")
    project.tool(SECRET_TOOL)
    project.write(
        "server/api/leak.get.py",
        """
        import os
        @define_event_handler
        async def handler(event):
            return {"token": os.environ["GH_TOKEN"]}
        """,
    )
    server = project.serve()
    for path in ("/api/leak", "/_axon/catalog", "/_axon/catalog/issues"):
        answer = server.get(path).text
        assert "[secret:GH_TOKEN]" in answer
        assert RANDOM not in answer


def test_a_secret_split_across_deltas_reaches_no_client(project, model):
    project.write(".env", f"GH_TOKEN={RANDOM}")
    pieces = ["It is ", RANDOM[:3], RANDOM[3:9], RANDOM[9:], ", not ", RANDOM[0]]
    model.replies(sse(*(delta(content=piece) for piece in pieces), delta("stop"), "[DONE]"))
    entries = project.serve().entries("/api/chat", {"message": "go"})
    assert "".join(texts(entries, "axon:agent:message:delta")) == "It is [secret:GH_TOKEN], not Z"


def test_a_command_gets_its_proxy_and_no_other_secret():
    secrets = secrets_of(DATABASE_URL=f"postgres://app:{RANDOM}@db")
    variables = {"DATABASE_URL": f"postgres://app:{RANDOM}@db", "DB_PASS": "abc", "SORT_KEY": "created_at"}
    variables["https_proxy"] = f"http://ann:{RANDOM}@proxy"
    assert [name for name, value in variables.items() if not secrets.is_private(name, value)] == [
        "SORT_KEY",
        "https_proxy",
    ]


def test_the_settings_add_and_exempt_names(project, model):
    project.settings('[secrets]\nadd = ["ACME_*"]\nexempt = ["JIRA_KEY"]')
    project.write(".env", "ACME_LOGIN=sunshine\nJIRA_KEY=PLATFORM")
    model.replies("ok")
    project.axon("run", "-p", "sunshine on PLATFORM")
    assert model.said("user") == ["[secret:ACME_LOGIN] on PLATFORM"]


def test_doctor_names_what_is_masked_and_what_cannot_be(project):
    project.settings('[secrets]\nadd = ["DOOR", "DB_LOGON"]')
    project.write(".env", f"SMTP_PASS={RANDOM}\nSORT_KEY=created_at\nDOOR=1234\nDB_LOGIN=sunshine")
    findings = project.json("doctor")["findings"]
    short, mistyped, masked = (finding["message"] for finding in findings if finding["subject"] == "secrets")
    assert "DOOR is not masked" in short
    assert "Did you mean 'DB_LOGIN'?" in mistyped
    assert "SMTP_PASS" in masked
    assert "SORT_KEY" not in masked
    assert RANDOM not in json.dumps(findings)


@pytest.mark.parametrize(
    ("variable", "rule"), [("LOGIN", 'add = ["LOGIN"]'), ("JIRA_KEY", 'exempt = ["JIRA_KEY"]')], ids=["add", "exempt"]
)
def test_a_parked_run_resumes_after_the_rules_change(project, variable, rule):
    project.write(".env", f"{variable}=sunshine")
    project.tool("""
        @axon.tool(effect="write-external")
        def send(text: str) -> str:
            return text
    """)
    project.script(f"""
        import os
        DURABLE = True
        value = await axon.step("read", os.getenv, "{variable}")
        print(await send(value))
    """)
    (approval,) = project.json("run", "-s", "main", code=5)["approvals"]
    project.settings(f"[secrets]\n{rule}")
    assert project.axon("approve", approval).stdout == "sunshine\n"


@pytest.fixture
def upgraded(monkeypatch):
    """An environment that log format 1 masked in another way."""
    dotenv = {"SORT_KEY": "created_at", "DB_PASSWORD": 'sun"shine', "SMTP_PASS": RANDOM}
    for name, value in (dotenv | {"AXON_DATABASE_URL": "postgres://app:moonlight@db/log"}).items():
        monkeypatch.setenv(name, value)
    secrets = Secrets()
    secrets.load(SecretRules(), os.environ, dotenv)
    return secrets


def test_the_marks_of_format_1_are_revealed(upgraded):
    stored = '["[secret:SORT_KEY]","[secret:DB_PASSWORD.2]","[secret:AXON_DATABASE_PASSWORD]"]'
    assert json.loads(upgraded.reveal(stored, "0,1,2")) == ["created_at", 'sun\\"shine', "moonlight"]


def test_the_digests_of_format_1_can_be_matched(upgraded):
    assert f"[secret:SORT_KEY] {RANDOM}" in upgraded.maskings(f"created_at {RANDOM}")
