import json
import random
import re

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr

from support.stores import files_in
from turnscope.model import (
    CallArrived,
    CallFinished,
    CallRef,
    ContextChange,
    Stray,
    StraysChanged,
    Tags,
    TurnOpened,
)
from turnscope.redaction import MAX_OUTPUT_BYTES
from turnscope.redaction.rules import rules_for
from turnscope.replay import replay
from turnscope.storage import Redaction, Store, TurnRedactor, holds_token
from turnscope.tracer import ContextModifier, Executor, tool
from turnscope.tracer.scripted import reply, stream

# Put together here, so that scanners do not take this file for a leak.
TAIL = "Zq7mXw2Lp9Rt4Vb8Nc3Kd6Hf1Js5Gy0Ae2Ui"
SHAPED = [
    *(prefix + TAIL for prefix in ("sk-", "sk-ant-api03-", "sk_live_", "ghp_", "xoxb-", "AIza")),
    "AKIA" + TAIL[:16].upper(),
    f"eyJ{TAIL}.eyJ{TAIL}.{TAIL}",
    "4242 4242 4242 4242",
]
# A text with `@@` for the secret, and the secret.
PLANTED = [
    *(("the key @@ was refused", secret) for secret in SHAPED),
    ("first line\n@@\nthird line", SHAPED[0]),
    ("Authorization: Bearer @@", "opaque.T0KEN-value"),
    ("curl -H 'authorization: Basic @@' https://example.com", "dXNlcjpwYXNz"),
    ("curl -s -u admin:@@ https://example.com", "hunter22"),
    ("postgres://app:@@@db.internal:5432/shop", "p%40ss-w0rd"),
    ("redis://:@@@cache", "with@sign"),
    ("https://example.com/cb?state=1&access_token=@@&x=2", "abcDEF123"),
    ("HOME=/root\nDB_PASSWORD=@@\nPORT=1", "supersecret"),
    ("export AWS_SECRET_ACCESS_KEY='@@'", "wJalr/K7MDENG+bPx"),
    ("db:\n  password: @@\n  port: 5432", "swordfish"),
    ("[db]\r\npassword = @@\r\n", "swordfish"),
    ("Server=db;Uid=sa;Pwd=@@;", "swordfish"),
    ("mysql --password @@ -h db", "swordfish"),
    ("Login(user='ann', password='@@')", "correct horse"),
    ("{'api_key': '@@', 'n': 1}", "plainword"),
    ("Set-Cookie: @@", "sid=abc123; theme=dark"),
    ("X-Api-Key: @@", "0123456789abcdef"),
    ("card @@ was declined", "4000000000000002"),
    ('{"card": {"number": "@@", "brand": "visa"}}', "4000000000000002"),
    ('{"cardNumber": @@}', "4000000000000002"),
    ('{"cvv": @@, "n": 1}', "737"),
    ('{"token": "@@"}', "plainword"),
    ('{"storage_token" : "@@"}', "plainword"),
    ('{\n  "clientSecret":\n  "@@"\n}', "pässwörd ☃"),
    ('{"credentials": {"user": "ann", "key": "@@"}}', "plainword"),
    ('{"passwords": ["@@"]}', "plainword"),
    ('[{"name": "DB_PASSWORD", "value": "@@"}]', "plainword"),
    ('{"user": "ann", "password": "@@', "cut-off-he"),
    ('{"user": ann, "password": "@@"}', "in broken json"),
    ('HTTP 401: {"password": "@@"} was sent', "plainword"),
    ("amount=5&card[cvc]=@@&x=1", "737"),
    ("user[password]=@@", "hunter2222"),
    ("user%5Bpassword%5D=@@&passwords[0]=", "hunter2222"),
    ("user[passwords][]=@@", "hunter2222"),
    ("card%5Bnumber%5D=@@", "4242424242424242"),
    ("source[number]=@@", "4242424242424242"),
    ('{"user[password]": "@@"}', "plainword"),
    ('{"user[pin]": "@@"}', "1234"),
    ("headers['x-api-key'] = '@@'", "plainword"),
    ('[["Accept", "*/*"], ["X-Api-Key", "@@"]]', "plainword"),
    ('{"headers":[["Authorization","@@"]]}', "Token abc123abc"),
    ('[\n [\n  "Cookie",\n  "@@"\n ]\n]', "sid=abc"),
    ('["Host", "example.com", "X-Api-Key", "@@", "Accept", "*/*"]', "def123def456"),
    ('["mysql", "--password", "@@"]', "swordfish"),
    ("[(b'host', b'a'), (b'x-api-key', b'@@')]", "plainword"),
    ('request.setHeader("X-Api-Key", "@@")', "def123def456"),
    ("[{'name': 'DB_PASSWORD', 'value': '@@'}]", "plainword"),
    ('<input name="password" value="@@">', "plainword"),
    ("<login><user>ann</user><password>@@</password></login>", "correct horse"),
    ('<wsse:Password Type="text">\n  @@\n</wsse:Password>', "hunter2222"),
    ("<apiKey><![CDATA[@@]]></apiKey>", "plainword"),
    ("<card><number>@@</number></card>", "4242424242424242"),
    ("<payment><pan>@@</pan></payment>", "4242424242424242"),
    ("password: @@", "x"),
    ("sync --s3-secret-key @@ --quiet", "swordfish"),
    ("username=ann&password2=@@", "swordfish"),
    ("Visa @@ declined", "4242424242424242"),
    ("confirm with @@", f"pi_3Mtw_secret_{TAIL}"),
    ("db:\n  password: @@ # rotate\n  port: 1", "correct horse battery"),
    ("login failed, password: @@, user: ann", "correct horse"),
    ("tried password: @@ for ann", "Tr0ub4dor"),
    ('{"authorization": {"scheme": "Bearer", "value": "@@"}}', "plainword"),
    ('{"credentials": {"authorization": {"id": "@@"}}}', "plainword"),
    ('{"token": {"id": "@@", "status": "active", "expires_in": 3600}}', "plainword"),
    ("amqp://app:@@@queue:5672/shop", "wJalr/K7MD+bPx/9"),
    ("mysqldump -h db -u root -p@@ shop > shop.sql", "hunter22"),
    ("mysql -uroot -p'@@' -e 'select 1'", "correct horse"),
    ("sshpass -p @@ ssh -p 2222 deploy@web", "hunter22"),
    ('docker login -u ci -p "@@" registry.example.com', "hunter22"),
    ("gh secret set DEPLOY --repo a/b --body '@@'", "correct horse"),
    ("gh secret set DEPLOY -b@@", "hunter22"),
    ("printf '%s' @@ | gh secret set DEPLOY", "hunter22"),
    ('echo "@@" | docker login -u ci --password-stdin', "correct horse"),
    ("curl -s -b '@@' https://example.com", "sid=ab12; lang=en"),
    ("# prod\ndb.example.com:5432:shop:app:@@\n", "hunter22"),
    ("     1→*:*:*:postgres:@@", "hunter22"),
    ("redis-cli -h cache -a @@ ping", "hunter22"),
    ("2 rows, newest first:\nid,password,plan\n1,@@,free\n2,,free", "hunter22"),
    ('"name","api_key"\r\n"Lee, Ann","@@"\r\n', "with,comma"),
    ("card_number;exp\n@@;12/30", "4000000000000002"),
    ("id\taccess_token\n1\tNULL\n2\t@@", "plainword"),
    (" id | password_hash\n----+------\n  1 | @@\n(1 row)", "$2b$12$abcdefgh"),
    ("+--+\n| id | Client Secret |\n+--+\n| 1 | @@ |\n+--+", "plainword"),
    ("┌──┐\n│ token │ id │\n├──┤\n│ @@ │ 1 │\n└──┘", "plainword"),
    ("     1→user,pwd\n     2→ann,@@", "hunter22"),
    *(("A=1\nDB_PASSWORD=@@\nB=2", word) for word in ("k9&Tq2vL", "x7(Bv5nK", "{m4,Rt7y)")),
    ("db:\n  password: @@ # rotate", "k9;Tq<2v"),
    ("postgres://app:@@@db/app", "p@ss/Jm6cXe9r"),
    ("origin\thttps://@@@git.example.com/a.git", TAIL),
    ("db:\n  password: |\n    @@\n  port: 1", "plain words"),
    ('Output:\n{"credentials": {"type": "basic", "value": "@@"}}', "plainword"),
    ('     1\t{\n     2\t  "secrets": {\n     3\t    "stripe": "@@"\n     4\t  }', "plainword"),
    ("Config(api_keys=['@@'], debug=True)", "plainword"),
    ("secrets: { db: { port: 1, main: '@@' } }", "plainword"),
    ("app:\n  secrets:\n    # rotated\n    stripe: @@ # live\n  port: 1", "plain words"),
    ("  7→credentials:\r\n  8→  user: ann\r\n  9→  db:\r\n 10→    main: '@@'", "plainword"),
    ("api_keys:\n- @@\nport: 1", "Orange-Tiger-99"),
    ("secrets:\n  cert: |\n    @@\n  name: db", "plain words"),
    ("secrets:\n  cert: |\n\n  other: @@", "plainword"),
    ("env:\n- name: DB_PASSWORD\n  value: @@\n", "swordfish"),
    ('  2→  "name": "DB_PASSWORD",\n  3→  "value": "@@"\n', "swordfish"),
    ('api_key: str | None = "@@"', "plainword"),
    ('apiKey := "@@"', "plainword"),
    ("['password' => '@@']", "plainword"),
    ("ENV API_TOKEN @@", "ab12cd34"),
    ("machine a.example.com login ann password @@", "hunter22"),
    ("API_KEY_PROD=@@", "plainword"),
    ('{"dbPasswordOld": "@@"}', "plainword"),
    ("AZURE_OPENAI_KEY=@@", TAIL),
    ('{"MAPS_KEY": "@@"}', TAIL),
    ('{"auths": {"example.com": {"auth": "@@"}}}', "YW5uOmh1bnRlcjIy"),
    ('{"Name": "prod/db", "SecretString": "@@"}', "plainword"),
    ("    client-key-data: @@", TAIL),
    ("ALTER USER app WITH PASSWORD '@@';", "plain words"),
    ("CREATE USER app IDENTIFIED BY '@@';", "plain words"),
    ("DB_\x1b[01;31m\x1b[KPASSWORD\x1b[m\x1b[K=@@", "plain"),
    ('\x1b[34m"password"\x1b[0m: \x1b[32m"@@"\x1b[0m', "plain"),
    ('{"command": ["curl", "-u", "ann:@@", "https://example.com"]}', "plain"),
    ('["mysql","-h","db","-p@@"]', "swordfish"),
    ("-----BEGIN RSA PRIVATE KEY-----@@-----END RSA PRIVATE KEY-----", f"\n{TAIL}\n{TAIL}\n"),
]
COMMON = [
    '{"max_tokens": 1024, "author": "Ann", "order": "4000123456789017", "token_count": 3}',
    '{"next_page_token": "CiAKGjBpNDd2", "nextToken": "abc123", "tokenizer": "bpe"}',
    '{"order_number": 4242424242424242, "secret_name": "prod/db", "password_policy": "strict"}',
    "See https://docs.example.com:8443/a?page=2 or mail ann@example.com, order 4242424242424242.",
    "The token bucket refills; the bearer of this letter knows no password or secret.",
    "task-runner-configuration-file and risk-assessment-framework-2027",
    "550e8400-e29b-41d4-a716-446655440000 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b",
]
RARE = [
    "services:\n  db:\n    secrets:\n      - db_password\n    image: postgres16",
    "secrets:\n  db:\n    file: ./db.txt\n    external: true\n  ci: ${{ secrets.CI }}",
    "secret:\n  secretName: db-creds\n  defaultMode: 0400\nport: 5432",
    "password:\n  type: string\n  format: password\n  minLength: 12",
    "if not token:\n    else_: str = 'fallback'",
    "token:\n    The access token.\n    Note: it expires",
    'api_keys = [key for key in environ["KEYS"]]',
    "Got {'credentials': {'type': 'oauth', 'expires_in': 3600}, 'plan': 'free'}",
    'echo "$TOKEN" | docker login -u ci --password-stdin',
    "gh secret set DEPLOY < key.txt",
    "curl -b cookies.txt -b sid=$SID https://example.com",
    "arn:aws:logs:*:123456789012:log-group:shop arn:*:logs:eu-west-1:123456789012",
    '{"password": null, "token": "", "has_secret": true, "api_key": "${API_KEY}"}',
    '{"password": {"type": "string", "description": "At least 8 characters"}}',
    "connect(password=password, token=self.token, secret=load(path))",
    "token = lexer.next_token\npassword = getpass()\nPWD=/home/ann",
    "postgres://app:${DB_PASSWORD}@db/shop uses Bearer authentication",
    "SyntaxError: Unexpected token: '}'",
    "invalid token: expired yesterday",
    "1234 5678 9012 3456 and 4242 4242 4242 4241",
    "tests pass: 120, fail: 0",
    "def login(password: str, token: int, old_password: SecretBytes): ...",
    '{"authorization": {"id": "auth_1", "amount": 9900, "card": {"last4": "4242"}}}',
    '{"authorization": "declined", "credit_card": {"brand": "visa", "exp_year": 2030}}',
    '{"required": ["password", "email"], "rows": [["token", "user", "age"]]}',
    "fields = ('password', 'email')",
    "ask('Password: ') and get('/a?token=' + token, cookies=self.merged_cookies)",
    "usage: login <user> <password> [options]",
    "Client(token=value, api_key=resolved_api_key, credentials=new_credentials)",
    "def f():\n    username, password = proxy_auth\n",
    "Invalid password: must be at least 8 characters",
    "    password: The password to log in with.",
    "http://localhost:5173/@vite/client and https://example.com:8443/u/ann@example.com",
    "mysql -u root -p shop; mysql -P3306 && mkdir -pv out; mysql -p$DB_PASSWORD",
    "docker run --name mysql -p3306:3306 mysql",
    "| field | type |\n|---|---|\n| password | string |\n| email | string |",
    "1\tconnect(\n2\t\tpassword\n3\t\thostname",
    "pip install git+https://${USER}:${TOKEN}@example.com/a/b.git@v1",
    "the token sha256sum, the secret ./k8s/v1beta1 and the password policy2.yaml",
    "SORT_KEY=created_at\nCACHE_KEY=3f9a1c7e5b2d8f4a6c0e\nTOKEN_TTL=3600\nauth: basic",
    "password=sha256(raw)\ntoken=tokens[0]\npassword: Optional[Sha256]",
    "- name: DB_PASSWORD\n  valueFrom: {secretKeyRef: db}",
    "login(user,password,host)\nretry(one,two,three)",
    "id,has_password,next_page_token\n1,true,CiAKGjBpNDd2",
]


def stored(text, redactor=None):
    (event,) = (redactor or TurnRedactor()).redact([CallFinished(0, 0, "ok", text)])
    return event.output


def nested(text, depth):
    for _ in range(depth):
        text = json.dumps({"body": text})
    return text


@pytest.mark.parametrize(("template", "secret"), PLANTED)
def test_a_secret_is_replaced_however_deep_in_json_strings(template, secret):
    for depth in range(4):
        redacted = text = stored(nested(template.replace("@@", secret, 1), depth))
        for _ in range(depth):
            text = json.loads(text)["body"]
        quoted = template.replace(": @@", ': "@@"') if template[0] == "{" else template
        assert re.sub(r"\[REDACTED:\w+\]", "@@", text) == quoted
        assert stored(redacted, TurnRedactor(key=b"another store")) == redacted


@pytest.mark.parametrize("text", COMMON + RARE)
def test_a_look_alike_is_intact(text):
    for depth in range(3):
        events = [CallFinished(0, 0, "ok", nested(text, depth))]
        assert TurnRedactor().redact(events) is events


@pytest.mark.parametrize("text", COMMON)
def test_common_text_needs_only_the_first_scan(text):
    assert not rules_for(frozenset(), (), frozenset()).hinted(nested(text, 1))


def test_equal_secrets_stay_equal_under_one_key_only():
    def token(secret, key):
        return stored(f"password={secret}", TurnRedactor(key=key))

    assert token("one1", b"a") == token("one1", b"a")
    assert len({token("one1", b"a"), token("two2", b"a"), token("one1", b"b")}) == 3
    assert holds_token(token("one1", b"a"))
    assert not holds_token("[REDACTED]")


@pytest.mark.parametrize("spell", [str, repr, json.dumps, lambda s: nested(s, 2)])
def test_a_secret_is_followed_into_later_texts_however_they_spell_it(spell):
    secret, redactor = 'zürich "k3y" \\ end', TurnRedactor()
    redactor.redact([CallArrived(0, 0, "a", "login", json.dumps({"password": secret}))])
    assert "k3y" not in stored(f"refused {spell(secret)}", redactor)


def test_a_copy_that_comes_before_its_key_is_replaced():
    assert "swordfish" not in stored('{"note": "use swordfish", "password": "swordfish"}')


def test_a_short_secret_is_replaced_only_as_a_word():
    redactor = TurnRedactor()
    redactor.hide("737")
    assert re.fullmatch(r"code \S{23}, order 17375", stored("code 737, order 17375", redactor))
    assert holds_token(json.loads(stored('{"echo": "737"}', redactor))["echo"])


def test_an_amount_that_equals_a_cvv_is_kept_and_so_does_not_reveal_it():
    redactor = TurnRedactor()
    arguments = json.loads(stored('{"cents": 500, "cvv": "500", "fee": "500"}', redactor))
    assert holds_token(arguments.pop("cvv"))
    assert arguments == {"cents": 500, "fee": "500"}
    for text in ('{"taken": 500}', "Charge(cents=500)", "HTTP 500 for $500, or 500.00 or 500 USD"):
        assert stored(text, redactor) == text
    assert "500" not in re.sub(r"\[\S+\]", "", stored("bad cvv, input_value='500'", redactor))


def test_pairs_in_the_context_are_redacted():
    context = {"headers": [(b"x-api-key", b"plainword"), ("Accept", "a")], "ask": ["token", "age"]}
    (opened,) = TurnRedactor().redact([TurnOpened(0, "t", 0, None, context=context)])
    assert [holds_token(value) for _, value in opened.context["headers"]] == [True, False]
    assert opened.context["ask"] == ["token", "age"]


def test_users_exempt_keys_but_not_shapes_or_typed_secrets():
    redactor = TurnRedactor(Redaction(keep=["token", "cookie"]))
    for text in ('{"token": "USDC", "cookie": {"kind": "oat"}}', "swap?token=USDC&a[token]=ETH"):
        assert stored(text, redactor) == text
    assert holds_token(stored('{"access_token": "plainword"}', redactor))
    assert holds_token(stored(json.dumps({"token": SHAPED[0]}), redactor))
    redactor.hide_keys(["token"])
    assert holds_token(stored('{"token": "USDC"}', redactor))
    with pytest.raises(ValueError, match="both"):
        Redaction(keys=["a_b"], keep=["aB"])


def test_all_that_lies_under_a_users_key_is_secret():
    redactor = TurnRedactor(Redaction(keys=["patient"]))
    text = stored('{"patient": {"name": "Ann", "authorization": {"status": "Ill"}}}', redactor)
    assert not re.search("Ann|Ill", text)
    assert "Bob" not in stored("visit[patient]=Bob", redactor)


def test_thousands_of_secrets_are_all_followed():
    chance = random.Random(0)
    secrets = [chance.randbytes(8).hex() for _ in range(2000)]
    text = stored(json.dumps([{"token": s, "note": f"is {s}"} for s in secrets]))
    assert all(row["note"] == f"is {row['token']}" for row in json.loads(text))
    assert not any(secret in text for secret in secrets[::50])


def test_users_add_keys_and_patterns():
    rules = Redaction(keys=["member id"], patterns=[r"^\d{6}$", r"badge (?P<secret>\w+)"])
    text = '{"memberId": "m-1", "code": "123456", "n": "1234567", "t": "badge é9", "token": "x"}'
    assert re.sub(r"\[REDACTED:\w+\]", "@", stored(text, TurnRedactor(rules))) == (
        '{"memberId": "@", "code": "@", "n": "1234567", "t": "badge @", "token": "@"}'
    )
    with pytest.raises(ValueError, match="invalid redaction pattern"):
        Redaction(patterns=["("])


def test_keys_that_were_equal_stay_equal():
    def arrive(redactor, position, arguments, key):
        event = CallArrived(0, position, "a", "t", arguments, Tags(touches=(key,)))
        return redactor.redact([event])[0].tags.touches

    one = TurnRedactor()
    assert arrive(one, 0, "{}", "user:abc12345") == arrive(
        one, 1, '{"token": "abc12345"}', "user:abc12345"
    )
    hidden = arrive(one, 2, '{"token": "xyz12345"}', "user:xyz12345")
    later = TurnRedactor()
    stray = Stray(CallRef("t", 2), "a", Tags(touches=("user:xyz12345",)))
    assert later.redact([StraysChanged(0, (stray,))])[0].strays[0].tags.touches == hidden
    assert arrive(later, 0, "{}", "user:xyz12345") == hidden
    assert holds_token(hidden[0])


def test_an_output_past_the_limit_keeps_its_start_size_and_digest():
    whole = json.dumps("é" * (MAX_OUTPUT_BYTES // 2 + 5), ensure_ascii=False)
    (event,) = TurnRedactor().redact([CallFinished(0, 0, "ok", whole, "json")])
    assert whole.startswith(event.output)
    assert MAX_OUTPUT_BYTES - 1 <= len(event.output.encode()) <= MAX_OUTPUT_BYTES
    assert (event.clip.size, event.output_type) == (len(whole.encode()), "text")


def test_values_that_json_cannot_hold_are_stored_all_the_same():
    cycle = {}
    cycle["left"] = cycle["right"] = cycle
    context = {"s": SecretStr("swordfish"), "o": object(), (1, 2): "\ud800", "cycle": cycle}
    stored_events, encoded = TurnRedactor().encode([TurnOpened(0, "t", 0, None, context=context)])
    assert holds_token(stored_events[0].context["s"])
    assert json.loads(encoded)[0][8]["(1, 2)"] == "\ufffd"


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
        ',"(',
    ],
)
def test_long_repetitive_text_is_scanned_whole(unit):
    """Any pattern that took quadratic time would run into the suite's timeout."""
    run = unit * (100_000 // len(unit))
    text = f"x -u a:b -b a=b --password-stdin ://a:b@ password={run} <b>{run}</c> {SHAPED[3]}"
    assert TAIL not in stored(text)


@pytest.mark.parametrize("wire", ["anthropic", "openai-chat", "openai-responses"])
def test_no_planted_secret_reaches_the_store_and_the_turns_replay(tmp_path, wire):
    secrets = ["keyed-swordfish", "typed-swordfish", "context-swordfish", "withheld-text", TAIL]

    @tool(touches=lambda password, **_: [f"account:{password}"])
    def login(password: str, phrase: SecretStr, note: str):
        said = f"{password} {phrase.get_secret_value()} context-swordfish"
        return ContextModifier({"said": said, "note": note}, set={"last": said})

    @tool(mode="read")
    def crash(body: str):
        raise RuntimeError(f"cannot send {body!r} with keyed-swordfish \ud800")

    @tool(record_content=False)
    def diary(entry: str):
        return ContextModifier(entry, set={"entry": entry})

    script = [
        ("login", {"password": secrets[0], "phrase": secrets[1], "note": COMMON[0]}),
        ("crash", {"body": nested(" ".join(SHAPED[:8]), 2)}),
        ("diary", {"entry": secrets[3]}),
    ]
    options = {
        "context": {"db": {"password": secrets[2]}},
        "attributes": {"url": f"https://ann:{secrets[2]}@example.com"},
    }
    with Executor([login, crash, diary], store=tmp_path) as executor:
        whole = reply(script, wire, text=f"I will use {secrets[0]} and {SHAPED[0]}.")
        turn = executor.run_sync(whole, **options)
        executor.run_sync(stream(whole), **options)
        journal = b"".join(files_in(tmp_path).values())
    assert all(secret in json.dumps(turn.results) for secret in secrets[:4])

    # The database compresses, so its bytes alone would prove nothing.
    with duckdb.connect(tmp_path / "traces.duckdb", read_only=True) as db:
        tables = db.sql("SELECT table_name FROM duckdb_tables()").fetchall()
        rows = str([db.sql(f"FROM data.{table}").fetchall() for (table,) in tables]).encode()
    for content in (journal, rows, b"".join(files_in(tmp_path).values())):
        assert [secret for secret in secrets if secret.encode() in content] == []
    assert b"4000123456789017" in journal
    assert b"4000123456789017" in rows
    records = list(Store(tmp_path).records())
    for record in records:
        assert [call.outcome for call in record.calls] == ["ok", "error", "ok"]
        assert json.loads(record.calls[0].arguments)["note"] == COMMON[0]
        assert (record.calls[2].arguments, record.calls[2].output) == (None, None)
        assert record.closed.digest
        assert replay(record).status == "identical"

    other = Store.create(tmp_path / "other")
    other.merge(tmp_path)
    assert [turn.events for turn in other.records()] == [turn.events for turn in records]


def test_a_withheld_call_keeps_only_its_context_keys():
    redactor = TurnRedactor()
    redactor.withhold(0)
    finish = CallFinished(0, 0, "error", "o", error="e", change=ContextChange({"k": "v"}))
    assert redactor.redact([finish]) == [
        CallFinished(0, 0, "error", change=ContextChange({"k": None}))
    ]
