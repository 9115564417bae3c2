-- The views of the current format. Those in `main` are public.
CREATE OR REPLACE VIEW data.all_calls AS FROM data.calls WHERE tool IS NOT NULL;

CREATE OR REPLACE VIEW data.turn_columns AS
SELECT
    seq, turn_id, response_id, conversation_id, model, policy, origin,
    make_timestamptz(started_at) AS started_at,
    duration_us, status, call_count, format, stop_reason, error, host,
    attributes::JSON AS attributes,
    coalesce(trace_id, turn_id) AS trace_id,
    parent_turn_id, parent_position, input_tokens, cached_tokens, output_tokens, latency_us
FROM data.turns;

CREATE OR REPLACE VIEW data.call_columns AS
SELECT
    seq, position, call_id, tool, mode, group_index, outcome, reason, arguments, output,
    error, traceback, effect, original_id, arrived_us, started_us, ended_us,
    ended_us - started_us AS duration_us,
    coalesce(started_us, ended_us) - arrived_us AS queue_us,
    reused
FROM data.all_calls;

CREATE OR REPLACE VIEW main.turns AS SELECT * EXCLUDE (seq) FROM data.turn_columns;

CREATE OR REPLACE VIEW main.calls AS
SELECT turn_id, c.* EXCLUDE (seq) FROM data.call_columns c JOIN data.turns USING (seq);

-- A message has several copies only if a later turn that holds it was stored first.
CREATE OR REPLACE VIEW main.messages AS
SELECT conversation_id, turn_id, role, text
FROM data.messages JOIN data.turns USING (seq) ANTI JOIN (
    SELECT seq, position FROM data.messages JOIN data.turns USING (seq) WHERE key IS NOT NULL
    QUALIFY row_number() OVER (PARTITION BY key ORDER BY listed_at, seq, position) > 1
) USING (seq, position)
WHERE role IS NOT NULL ORDER BY listed_at, seq, position;

CREATE OR REPLACE VIEW main.conversations AS
SELECT
    conversation_id, arg_min(title, (listed_at, seq)) AS title,
    make_timestamptz(min(started_at)) AS started_at,
    count(*) AS turn_count, sum(call_count)::BIGINT AS call_count
FROM data.turns WHERE conversation_id IS NOT NULL GROUP BY conversation_id;

CREATE OR REPLACE VIEW main.decisions AS
SELECT turn_id, position, decision, reason, blockers, step, at_us
FROM data.decisions JOIN data.turns USING (seq);

CREATE OR REPLACE VIEW main.findings AS
SELECT turn_id, rule, severity, positions, message, fix
FROM data.findings JOIN data.turns USING (seq);
