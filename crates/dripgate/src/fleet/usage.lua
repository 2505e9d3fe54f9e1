#!lua
-- Writes a replica's rows of usage to one page (KEYS[1]). usage.rs has the form of the call.
-- A row is a running total, so one with fewer requests or a lower cost than the stored row comes from
-- a ledger that has lost usage, and is not written.

local REQUESTS, COST = 1, 8
local request = cjson.decode(ARGV[1])

local function is_lower(text, stored_text)
  local new, stored = cjson.decode(text), cjson.decode(stored_text)
  return new[REQUESTS] < stored[REQUESTS] or new[COST] < stored[COST]
end

for _, row in ipairs(request.rows) do
  local field, text = row[1], row[2]
  local stored_text = redis.call('HGET', KEYS[1], field)
  if not stored_text or not is_lower(text, stored_text) then
    redis.call('HSET', KEYS[1], field, text)
  end
end
redis.call('EXPIRE', KEYS[1], request.seconds)
