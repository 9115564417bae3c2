-- `seq` numbers turns as they are stored, so that zone maps find a turn's rows without an index.
CREATE SCHEMA data;

CREATE TABLE data.format (version INTEGER NOT NULL);
INSERT INTO data.format VALUES (0);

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
    size BIGINT
);

-- The events, less what `calls` and the `assistant` column hold.
CREATE TABLE data.logs (
    seq BIGINT,
    assistant VARCHAR USING COMPRESSION zstd,
    events VARCHAR USING COMPRESSION zstd
);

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
    arrived_us BIGINT,
    started_us BIGINT,
    ended_us BIGINT,
    write_key BIGINT, -- equal for writes that succeeded with equal arguments in one conversation
    arguments VARCHAR USING COMPRESSION zstd,
    output VARCHAR USING COMPRESSION zstd,
    error VARCHAR USING COMPRESSION zstd,
    traceback VARCHAR USING COMPRESSION zstd
);

-- To read one compressed text, DuckDB inflates up to 2,048 of them. Long ones are kept plain,
-- among padding rows whose `seq` is NULL.
CREATE TABLE data.long_logs (
    seq BIGINT,
    assistant VARCHAR USING COMPRESSION uncompressed,
    events VARCHAR USING COMPRESSION uncompressed
);

CREATE TABLE data.long_calls (
    seq BIGINT,
    position INTEGER,
    call_id VARCHAR,
    original_id VARCHAR,
    tool VARCHAR,
    mode VARCHAR,
    group_index INTEGER,
    outcome VARCHAR,
    reason VARCHAR,
    effect VARCHAR,
    arrived_us BIGINT,
    started_us BIGINT,
    ended_us BIGINT,
    write_key BIGINT,
    arguments VARCHAR USING COMPRESSION uncompressed,
    output VARCHAR USING COMPRESSION uncompressed,
    error VARCHAR USING COMPRESSION uncompressed,
    traceback VARCHAR USING COMPRESSION uncompressed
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

-- Deferred calls of turns for which not all have been sent again yet.
CREATE TABLE data.deferrals (seq BIGINT, position INTEGER, tool VARCHAR);
