import base64
import json
import random
import re
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.recordings import shared_file
from support.secret_forms import COMMON, LOOK_ALIKES, PLACES, PLANTED, SHAPED, TAIL, nested, stored
from turnscope.model import CallFinished
from turnscope.redaction import TurnRedactor, holds_token

LETTERS = string.ascii_letters + string.digits


@pytest.mark.parametrize(("template", "secret"), PLANTED)
def test_a_secret_is_replaced_however_deep_in_json_strings(template, secret):
    for depth in range(4):
        redacted = text = stored(nested(template.replace("@@", secret, 1), depth))
        for _ in range(depth):
            text = json.loads(text)["body"]
        quoted = template.replace(": @@", ': "@@"') if template[0] == "{" else template
        assert re.sub(r"\[REDACTED:\w+\]", "@@", text) == quoted
        assert stored(redacted, TurnRedactor(key=b"another store")) == redacted


@pytest.mark.parametrize("text", COMMON + LOOK_ALIKES)
def test_a_look_alike_is_intact(text):
    for depth in range(3):
        events = [CallFinished(0, 0, "ok", nested(text, depth))]
        assert TurnRedactor().redact(events) is events


@pytest.mark.parametrize("place", PLACES)
def test_a_generated_value_is_replaced(place):
    chance = random.Random(place)
    for depth in range(3):
        secret = "".join(chance.choices(LETTERS, k=24))
        text = stored(nested(place.replace("@@", secret), depth))
        assert secret not in text
        assert not depth or json.loads(text)


@pytest.mark.parametrize(
    "password", ["hunter22", "Tr0ub4dor&3", "Summer2027!", "-x9Kq2mZ", "s3cret_pass_1", "P@ssw0rd"]
)
def test_a_chosen_password_is_replaced_whole(password):
    for place in (
        *("SMTP_PASS=@@", "PASSWORD_DB=@@", "the password is @@", "| password | @@ |"),
        *('db.setPassword("@@");', 'auth=("ann", "@@")', "password: @@", "password = @@"),
    ):
        assert re.sub(r"\[REDACTED:\w+\]", "@@", stored(place.replace("@@", password))) == place


@pytest.mark.parametrize("value", ["swordfish", "Nightingale", "top-secret-value", "tok_12345"])
def test_any_value_of_a_secret_name_is_replaced_in_data(value):
    for name in ("password", "client_secret", "token", "apiKey", "SECRET_KEY", "credentials"):
        for place in (
            *('{"N": "V"}', "{'N': 'V'}", "N=V", "a=1&N=V&b=2", "a:\n  N: V\n  b: 1", "N = V\n"),
            *('f(N="V", b=1)', "--N V", "<N>V</N>", "id,N\n1,V\n", '{"name": "N", "value": "V"}'),
        ):
            assert value not in stored(place.translate({ord("N"): name, ord("V"): value}))


def test_a_secret_of_any_length_is_replaced_to_its_end():
    secret = "".join(random.Random(0).choices(LETTERS, k=5000))
    for place in ('{"token": "@@"}', "TOKEN=@@ a", "Authorization: Bot @@", "eyJ0123456789.@@.a"):
        assert len(stored(place.replace("@@", secret))) < 60


def test_a_secret_is_found_across_the_scanners_chunks():
    for shift in range(-30, 5, 5):
        assert "hunter22" not in stored("é" * (2**18 + shift) + "\nDB_PASSWORD=hunter22\n")
        escaped = json.dumps({"a": "some words\n" * (2**18 // 12 + shift) + "DB_PASSWORD=hunter22"})
        assert re.search(r"\nDB_PASSWORD=\[REDACTED:\w+\]\Z", json.loads(stored(escaped))["a"])


def test_the_shared_forms():
    path = shared_file("inputs/secrets.json")
    chance = random.Random(0)
    for _ in range(10):
        text = path.read_text("utf-8").replace("@HEX@", chance.randbytes(16).hex())
        text = text.replace("@WORD@", "".join(chance.choices(LETTERS, k=20)))
        text = text.replace("@BASE64@", "".join(chance.choices(LETTERS + "+/", k=28)))
        for form in json.loads(text):
            output = form["output"]
            output = output if isinstance(output, str) else json.dumps(output)
            assert form["secret"] not in stored(output), form["name"]


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.slow
def test_pictures_and_other_encoded_data_are_intact(encode):
    chance = random.Random(0)
    blobs = [{"data": encode(chance.randbytes(size)).decode()} for size in [10**6, *range(1000)]]
    assert not holds_token(stored(json.dumps(blobs)))


def test_a_large_policy_document_is_intact():
    statement = {
        "Action": ["secretsmanager:GetSecretValue", "sts:GetSessionToken", "ec2:DescribeVpcs"],
        "Resource": "arn:aws:secretsmanager:*:*:secret:rds-db-credentials/*",
        "Condition": {"StringEquals": {"aws:RequestTag/secret": "true"}},
    }
    names = (f"{n}{end}" for n in range(20) for end in ("ChangePassword", "ServiceCredentials"))
    policies = {f"IAMUser{name}": {"Document": {"Statement": [statement]}} for name in names}
    for indent in (None, 2):
        assert not holds_token(stored(json.dumps(policies, indent=indent)))


def test_json_stays_json_when_its_strings_hold_cut_forms():
    chance = random.Random(0)
    forms = [*PLACES, *(template for template, _ in PLANTED)]

    def cut():
        text = chance.choice(forms).replace("@@", chance.choice([TAIL, "12345678901"]))
        return text[: chance.randint(0, len(text))]

    texts = [["mysql -p'hunter22", {"token": {}}, "it's"]]
    texts += ([cut(), {"token": {}, cut(): 12345678901}, cut()] for _ in range(1000))
    for text in texts:
        assert len(json.loads(stored(json.dumps(text, separators=(",", ":"))))) == 3


WORDS = st.sampled_from(["password", "token", "name", "value", "type", "a", "737", *SHAPED[:2]])
TEXTS = st.lists(WORDS | st.sampled_from([*"\"\\=: \n{['é\ud800", "[REDACTED:"])).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(730, 740) | TEXTS,
    lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner) | inner.map(json.dumps),
    max_leaves=8,
)


@given(VALUES, st.integers(0, 60))
def test_json_stays_json_and_no_cut_exposes_a_keyed_secret(value, cut):
    text = json.dumps({"before": value, "password": "planted-swordfish", "after": value})
    assert holds_token(json.loads(stored(text))["password"])
    assert "plan" not in stored(text[: text.index("planted") + cut])


@pytest.mark.parametrize(
    "unit",
    [
        "password=",
        "PASSWORD_DB=a",
        "a_key_",
        '"token = Token(\\',
        "kind: Secret\n",
        "sk-",
        "token: ",
        "://a:",
        "\\",
        '"',
        "eyJaaaaaaaa-",
        "curl ",
        "[",
        "card ",
        "a",
        "password: a ",
        "<a> ",
        "<password>",
        '"token",',
        "<a ",
        " ",
        "</a>password[0",
        "mysql",
        "token: |\n",
        "\x1b[mtoken ",
        '["a","-',
        "token=(1",
        "mysql -p",
        "echo a | ",
        "gh secret set ",
        "a:*:",
        "token: {",
        "token:\n  ",
        "token:\n- a: |\n",
        "://a:b/",
        "id,token\n",
        "password for a is ",
        "a1 as the password ",
        ',"(',
    ],
)
@pytest.mark.slow
def test_long_repetitive_text_is_scanned_whole(unit):
    run = unit * (30_000 // len(unit))
    text = f"x -u a:b -b a=b --password-stdin ://a:b@ password={run} <b>{run}</c> {SHAPED[3]}"
    assert TAIL not in stored(text)
