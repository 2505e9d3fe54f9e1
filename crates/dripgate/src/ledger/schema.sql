-- Version 1 of the ledger. A request's usage is in `recent` or in `usage`, never in both.

-- Appending here is the one write that a reply waits for. Each second, it is rolled up into `usage`.
CREATE TABLE recent (
    second INTEGER NOT NULL, -- the start of its minute, in Unix time
    month INTEGER NOT NULL, -- YYYYMM in the organization's time zone
    org TEXT NOT NULL,
    workspace TEXT NOT NULL,
    model TEXT NOT NULL,
    requests INTEGER NOT NULL,
    input INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    cache_write_1h INTEGER NOT NULL, -- part of cache_write
    cache_read INTEGER NOT NULL,
    output INTEGER NOT NULL,
    web_searches INTEGER NOT NULL,
    cost INTEGER NOT NULL -- billionths of a dollar
);

-- The same usage four times over: by minute, hour and day (UTC), and by month.
CREATE TABLE usage (
    width INTEGER NOT NULL, -- 60, 3600 or 86400 seconds; 0 for a month
    start INTEGER NOT NULL, -- Unix time; YYYYMM for a month
    org TEXT NOT NULL,
    workspace TEXT NOT NULL,
    model TEXT NOT NULL,
    requests INTEGER NOT NULL,
    input INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    cache_write_1h INTEGER NOT NULL,
    cache_read INTEGER NOT NULL,
    output INTEGER NOT NULL,
    web_searches INTEGER NOT NULL,
    cost INTEGER NOT NULL,
    PRIMARY KEY (width, start, org, workspace, model)
) WITHOUT ROWID;

-- Bucket levels, ramp history, launch steps and learned upstream limits.
CREATE TABLE state (
    owner TEXT NOT NULL, -- an organization or an upstream
    kind TEXT NOT NULL, -- 'workspace', 'org' or 'upstream'
    workspace TEXT NOT NULL,
    pool TEXT NOT NULL,
    saved INTEGER NOT NULL, -- Unix time
    json TEXT NOT NULL,
    PRIMARY KEY (owner, kind, workspace, pool)
) WITHOUT ROWID;

-- Workspace limits set through the Admin API. They win over the configuration file.
CREATE TABLE overrides (
    org TEXT NOT NULL,
    workspace TEXT NOT NULL,
    pool TEXT NOT NULL,
    meter TEXT NOT NULL, -- 'requests', 'input', 'output', or 'total_input' (with cache reads)
    per_minute INTEGER NOT NULL,
    PRIMARY KEY (org, workspace, pool, meter)
) WITHOUT ROWID;

-- The name under which this ledger's totals are known in a fleet's store.
CREATE TABLE replica (id TEXT NOT NULL);
INSERT INTO replica VALUES (lower(hex(randomblob(8))));
