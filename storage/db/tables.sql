-- The tables of the current format.
-- `seq` numbers turns as they are stored, so that zone maps find a turn's rows without an index.
CREATE SCHEMA data;

CREATE TABLE data.format (version INTEGER NOT NULL);

-- How far each journal segment is folded.
CREATE TABLE data.segments (name VARCHAR, folded_bytes BIGINT, damaged_lines BIGINT);

CREATE TABLE data.prunings (turns BIGINT, newest TIMESTAMPTZ, compacted BOOLEAN);

CREATE TABLE data.turns (
    seq BIGINT,
    turn_id VARCHAR USING COMPRESSION dict_fsst,
    trace_id VARCHAR USING COMPRESSION dict_fsst, -- NULL where it is the turn's ID
    response_id VARCHAR USING COMPRESSION dict_fsst,
    conversation_id VARCHAR,
    model VARCHAR,
    format VARCHAR,
    policy VARCHAR,
    origin VARCHAR,
    host VARCHAR,
    status VARCHAR,
    started_at BIGINT,
    listed_at BIGINT, -- when it started or, if that is unknown, when it was first stored
    duration_us BIGINT,
    call_count INTEGER,
    stop_reason VARCHAR,
    error VARCHAR,
    attributes VARCHAR,
    parent_turn_id VARCHAR,
    parent_position INTEGER,
    segment VARCHAR, -- where a running turn is being recorded
    event_count INTEGER,
    size BIGINT,
    input_tokens BIGINT,
    cached_tokens BIGINT,
    output_tokens BIGINT,
    cache_write_tokens BIGINT,
    latency_us BIGINT,
    title VARCHAR, -- the start of its first user message
    facts VARCHAR USING COMPRESSION zstd -- a `TurnFacts` as JSON, for the rules across turns
);

-- What else an error may name in a turn: an orphan result's ID, an item's ID, a message's position.
CREATE TABLE data.mentions (seq BIGINT, id VARCHAR);

-- DuckDB compresses and reads texts 2,048 rows at a time, whatever their size. So in `logs`,
-- `messages` and `calls`, padding rows follow each long text, and keep those batches small.

-- The events, less the texts in other columns and tables. A padding row has only a `seq`.
CREATE TABLE data.logs (
    seq BIGINT,
    assistant VARCHAR USING COMPRESSION zstd,
    events VARCHAR USING COMPRESSION zstd
);

-- A padding row has only a `seq`.
CREATE TABLE data.messages (
    seq BIGINT,
    position INTEGER,
    role VARCHAR,
    key BIGINT, -- equal for copies of one message; NULL if its place in a conversation is unknown
    text VARCHAR USING COMPRESSION zstd
);

-- A padding row has only the `seq` and `position` of its call.
CREATE TABLE data.calls (
    seq BIGINT,
    position INTEGER,
    call_id VARCHAR USING COMPRESSION dict_fsst,
    original_id VARCHAR,
    tool VARCHAR,
    mode VARCHAR,
    group_index INTEGER,
    outcome VARCHAR,
    reason VARCHAR,
    effect VARCHAR,
    reused BOOLEAN,
    arrived_us BIGINT,
    started_us BIGINT,
    ended_us BIGINT,
    arguments VARCHAR USING COMPRESSION zstd,
    output VARCHAR USING COMPRESSION zstd,
    error VARCHAR USING COMPRESSION zstd,
    traceback VARCHAR USING COMPRESSION zstd
);

CREATE TABLE data.decisions (
    seq BIGINT,
    step INTEGER,
    position INTEGER,
    decision VARCHAR,
    reason VARCHAR,
    blockers INTEGER[],
    at_us BIGINT
);

CREATE TABLE data.findings (
    seq BIGINT,
    rule VARCHAR,
    severity VARCHAR,
    positions INTEGER[],
    message VARCHAR,
    fix VARCHAR
);
