#!lua
-- A replica answers the roll (KEYS[1]), and brings its copy of the overrides (KEYS[2]) in line.
-- roll.rs has the form of the call.

local ask = cjson.decode(ARGV[1])
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

local replicas, previous = 1, ''
local roll = redis.call('HGETALL', KEYS[1])
for i = 1, #roll, 2 do
  local run, ends = string.match(roll[i + 1], '(%S+) (%d+)')
  if tonumber(ends) <= now then
    redis.call('HDEL', KEYS[1], roll[i])
  elseif roll[i] == ask.replica then
    previous = run
  else
    replicas = replicas + 1
  end
end
redis.call('HSET', KEYS[1], ask.replica, string.format('%s %d', ask.run, now + ask.lease_micros))

local version = tonumber(redis.call('HGET', KEYS[2], 'version')) or 0

local function change(figures, new_version)
  for field, figure in pairs(figures) do
    if figure == cjson.null then
      redis.call('HDEL', KEYS[2], field)
    else
      redis.call('HSET', KEYS[2], field, string.format('%d', figure))
    end
  end
  version = new_version
  redis.call('HSET', KEYS[2], 'version', string.format('%d', version))
end

-- Version 1 is a copy from a ledger, which any copy that has been in the store outranks.
if version < ask.version and ask.all ~= cjson.null then
  redis.call('DEL', KEYS[2])
  change(ask.all, math.max(ask.version, 2))
end
if version >= ask.version and next(ask.changes) then
  change(ask.changes, math.max(version + 1, now))
end
local newer = version > ask.version and redis.call('HGETALL', KEYS[2]) or {}
return { replicas, previous, version, newer }
