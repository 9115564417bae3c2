import json
import random
import re

import duckdb
import pytest
from pydantic import SecretStr, ValidationError, create_model

from support.secret_forms import COMMON, SHAPED, TAIL, nested, stored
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
from turnscope.redaction.secrets import Conversations, Secrets
from turnscope.replay import replay
from turnscope.storage import Redaction, Store, TurnRedactor, holds_token
from turnscope.tracer import ContextModifier, Executor, tool
from turnscope.tracer.scripted import reply, stream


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
    assert "hunter2" not in stored('{"note": "use hunter2", "password": "hunter2"}')


def test_a_short_declared_secret_is_replaced_only_as_a_word():
    redactor = TurnRedactor()
    redactor.hide("7375")
    assert re.fullmatch(r"code \S{23}, order 17375", stored("code 7375, order 17375", redactor))
    assert holds_token(json.loads(stored('{"echo": 7375}', redactor))["echo"])


def test_an_amount_that_equals_a_cvv_is_kept_and_so_does_not_reveal_it():
    redactor = TurnRedactor()
    arguments = json.loads(stored('{"cents": 500, "cvv": "500", "fee": "500"}', redactor))
    assert holds_token(arguments.pop("cvv"))
    assert arguments == {"cents": 500, "fee": "500"}
    for text in ('{"taken": 500}', "Charge(cents=500)", "HTTP 500 for $500, or 500.00 or 500 USD"):
        assert stored(text, redactor) == text
    assert "'500'" not in stored("bad cvv, input_value='500'", redactor)


def test_a_validation_error_quotes_only_harmless_fields():
    model = create_model("Card", cvv=bool, pin=bool, password=bool, age=bool)
    with pytest.raises(ValidationError) as raised:
        model(cvv=737, pin="4921", password="swordfish", age="ten")
    error = raised.value
    for text in (str(error), repr(error.errors()), error.json(), error.json(indent=2)):
        for depth in range(3):
            redacted = stored(nested(text, depth))
            assert re.findall(r"\b(?:737|4921|swordfish|ten)\b", redacted) == ["ten"]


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


@pytest.mark.parametrize(
    "wire",
    [
        "anthropic",
        pytest.param("openai-chat", marks=pytest.mark.slow),
        pytest.param("openai-responses", marks=pytest.mark.slow),
    ],
)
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


def test_a_conversation_knows_its_earlier_secrets_and_no_other_does(tmp_path):
    @tool(mode="read")
    def shell(command: str):
        return f"DEPLOY_TOKEN={TAIL}\n" if command == "cat .env" else "done"

    with Executor([shell], store=tmp_path) as executor:
        for conversation, command in [("a", "cat .env"), ("a", f"up {TAIL}"), ("b", f"up {TAIL}")]:
            executor.run_sync(reply([("shell", {"command": command})]), conversation=conversation)
    bare = {r.opened.conversation for r in Store(tmp_path).records() if TAIL in str(r.events)}
    assert bare == {"b"}


def test_conversations_forget_the_middle_of_many_secrets_and_then_the_idlest_conversation():
    secrets, conversations = Secrets(), Conversations()
    for number in range(2000):
        secrets.learn(f"{TAIL}{number:04}")
    for number in range(70):
        conversations.add(number, secrets)
    known = conversations.get(69).spellings
    assert {f"{TAIL}0000", f"{TAIL}1999"} < known.keys()
    assert len(known) < 600
    assert conversations.get(69).seen_in(f"up {TAIL}1999".encode())
    assert not conversations.get(69).seen_in(f"up {TAIL}1000".encode())
    assert conversations.get(0) is None


def test_an_ordinary_word_is_replaced_only_where_it_is_the_password():
    redactor = TurnRedactor()
    text = stored("POSTGRES_PASSWORD=postgres\nimage: postgres:16", redactor)
    assert re.fullmatch(r"POSTGRES_PASSWORD=\[REDACTED:\w+\]\nimage: postgres:16", text)
    assert stored("psql -U postgres", redactor) == "psql -U postgres"


def test_a_misspelled_tool_keeps_the_privacy_of_the_tool_that_was_meant(tmp_path):
    @tool(record_content=False)
    def read_chart(patient: str): ...

    with Executor([read_chart], store=tmp_path) as executor:
        executor.run_sync(reply([("read_charts", {"patient": "Ann"})]))
    (record,) = Store(tmp_path).records()
    assert (record.calls[0].reason, record.calls[0].arguments) == ("unknown_tool", None)
    assert replay(record).status == "identical"
