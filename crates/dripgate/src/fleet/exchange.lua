#!lua
-- One exchange between a replica and the cells of one organization; exchange.rs has its form
-- and its invariant.
-- KEYS[1] remembers the last exchange of this run of the replica. The other keys are the cells.
--
-- Numbers are doubles, so a bucket's level is a pair: whole units, and sixty-millionths. A
-- microsecond refills exactly `per_minute` of the latter, and no product here passes 2^53.

local MINUTE = 60000000
local request = cjson.decode(ARGV[1])
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

local last_number, verdicts = string.match(redis.call('GET', KEYS[1]) or '0 ', '(%d+) (%d*)')
last_number = tonumber(last_number)
local lost_data = last_number < request.last_answered and 1 or 0
if last_number > request.number or (lost_data == 1 and not request.rejoins) then
  return { 1, '', {} }
end
-- An exchange that is not new is a resend, which changes nothing and gets the same verdicts.
local is_new = last_number < request.number

-- Returns the quotient and the remainder of a division by MINUTE.
local function divide(number)
  local rest = math.fmod(number, MINUTE)
  return (number - rest) / MINUTE, rest
end

local function is_below(a, b)
  return a[1] < b[1] or (a[1] == b[1] and a[2] < b[2])
end

local function lower_to(level, most)
  if is_below(most, level) then
    level[1], level[2] = most[1], most[2]
  end
end

local function refill(level, per_minute, micros)
  local minutes, rest = divide(micros)
  local per_micro, rate_rest = divide(per_minute)
  local carry, fraction = divide(level[2] + rate_rest * rest)
  level[1], level[2] = level[1] + per_minute * minutes + per_micro * rest + carry, fraction
end

-- Each kind of cell can be read, asked whether it allows a term, added to, and written.
local bucket, leased, durable = {}, {}, {}
local kinds = { bucket = bucket, leased = leased, durable = durable }

function bucket.read(cell, key)
  local whole, fraction, at = string.match(redis.call('GET', key) or '', '(%S+) (%d+) (%d+)')
  if not whole then
    cell.is_changed = true
    return
  end
  -- After a failover the clock may have stepped back. Refill then resumes from now.
  local elapsed, mirror = now - at, cell.level
  cell.level = { tonumber(whole), tonumber(fraction) }
  refill(cell.level, cell.per_minute, math.max(elapsed, 0))
  lower_to(cell.level, cell.capacity)
  bucket.add(cell, is_new and cell.debit or 0)
  if request.rejoins then
    lower_to(cell.level, mirror)
  end
  cell.is_changed = cell.is_changed or request.rejoins or elapsed < 0
end

function bucket.allows(cell, term)
  return not is_below(cell.level, term.least)
end

function bucket.add(cell, amount)
  if amount ~= 0 then
    cell.level[1], cell.is_changed = cell.level[1] - amount, true
    lower_to(cell.level, cell.capacity)
  end
end

function bucket.write(cell, key)
  if cell.is_changed then
    local text = string.format('%d %d %d', cell.level[1], cell.level[2], now)
    redis.call('SET', key, text, 'EX', cell.seconds)
  end
end

-- A sum of parts that lapse unless their replicas renew them.
function leased.read(cell, key)
  local fields = redis.call('HGETALL', key)
  cell.others = 0
  for i = 1, #fields, 2 do
    local part, ends = string.match(fields[i + 1], '(%d+) (%d+)')
    if fields[i] == request.replica then
      cell.is_listed = true
    elseif tonumber(ends) > now then
      cell.others = cell.others + part
    else
      redis.call('HDEL', key, fields[i])
    end
  end
end

function leased.write(cell, key)
  if cell.part > 0 then
    local ends = now + cell.seconds * 1000000
    redis.call('HSET', key, request.replica, string.format('%d %d', cell.part, ends))
    redis.call('EXPIRE', key, cell.seconds)
  elseif cell.is_listed then
    redis.call('HDEL', key, request.replica)
  end
end

-- A sum of parts that outlive their replicas. There may be many parts, so the total is stored too.
function durable.read(cell, key)
  local fields = redis.call('HMGET', key, cell.author, 'total')
  cell.stored = tonumber(fields[1]) or 0
  cell.others = (tonumber(fields[2]) or 0) - cell.stored
  if cell.never_falls and cell.part < cell.stored then
    -- The stored part stays. Its author counts what it has lost as if another replica had spent it.
    cell.others = cell.others + cell.stored - cell.part
    cell.stored = cell.part
  end
end

function durable.write(cell, key)
  if cell.part ~= cell.stored then
    local total = string.format('%d', math.min(cell.others + cell.part, 2 ^ 62))
    redis.call('HSET', key, cell.author, string.format('%d', cell.part), 'total', total)
    redis.call('EXPIRE', key, cell.seconds)
  end
end

function leased.allows(cell, term)
  local plus = request.cells[term.plus]
  return cell.others + cell.part + (plus and plus.others + plus.part or 0) <= term.most
end

function leased.add(cell, amount)
  cell.part = math.min(cell.part + amount, 2 ^ 62)
end

durable.allows, durable.add = leased.allows, leased.add

local function grant(claim)
  for _, term in ipairs(claim) do
    local cell = request.cells[term.cell]
    if (term.least or term.most) and not kinds[cell.kind].allows(cell, term) then
      return '0'
    end
  end
  for _, term in ipairs(claim) do
    local cell = request.cells[term.cell]
    kinds[cell.kind].add(cell, term.amount)
  end
  return '1'
end

for i, cell in ipairs(request.cells) do
  kinds[cell.kind].read(cell, KEYS[i + 1])
end
if is_new then
  verdicts = ''
  for _, claim in ipairs(request.claims) do
    verdicts = verdicts .. grant(claim)
  end
  for i, cell in ipairs(request.cells) do
    kinds[cell.kind].write(cell, KEYS[i + 1])
  end
  redis.call('SET', KEYS[1], string.format('%d %s', request.number, verdicts), 'EX', 3600)
end

local values = {}
for i, cell in ipairs(request.cells) do
  values[2 * i - 1] = cell.level and cell.level[1] or math.min(cell.others, 2 ^ 62)
  values[2 * i] = cell.level and cell.level[2] or 0
end
return { lost_data, verdicts, values }
