-- Add a packed entry, unless its receipt shows that an earlier attempt has added it.
-- Lua hashes every byte of its arguments, so a large entry is added by a plain XADD instead,
-- between a call that only checks and a call that only records.
-- ARGV: 'add', 'check' or 'record'; the receipt; the model's settings and whether it existed, as
-- the caller read them; the maximum backlog; the entry's row count; how many members to keep; a
-- receipt to delete; a checksum of the data, or ''; and then the entry's fields.
-- The checksum is a second member with the receipt's score. Receipts of earlier releases have none.
-- Returns 'OK'; 'duplicate'; 'conflict' if the receipt is for other data; 'changed' if the model
-- differs from what the caller read; or the backlog if that is at its maximum.
local input_stream, checkpoint, receipts = unpack(KEYS)
local mode, receipt, settings, existed, max_backlog, row_count, max_receipts, obsolete, checksum =
  unpack(ARGV, 1, 9)

local stored = redis.call('HMGET', checkpoint, 'settings', 'pushed_entries', 'pushed_extra',
  'read_extra')
local entries, extra, read_extra = (stored[2] or 0) + 0, (stored[3] or 0) + 0, (stored[4] or 0) + 0

if mode ~= 'record' then
  local score = redis.call('ZSCORE', receipts, receipt)
  if score then
    if checksum ~= '' and not redis.call('ZSCORE', receipts, checksum)
      and redis.call('ZCOUNT', receipts, score, score) > 1 then return 'conflict' end
    -- WAIT covers only the writes of its own connection, so write the receipt again.
    redis.call('ZREM', receipts, receipt)
    redis.call('ZADD', receipts, score, receipt)
    return 'duplicate'
  end
  if (stored[1] or '') ~= settings then return 'changed' end
  local length = redis.call('XLEN', input_stream)
  if length == 0 then
    if existed == '1' and redis.call('EXISTS', input_stream, checkpoint) == 0 then
      return 'changed'
    end
  elseif length + extra - read_extra >= tonumber(max_backlog) then
    return length + extra - read_extra
  end
  if mode == 'check' then return 'OK' end
  redis.call('XADD', input_stream, '*', unpack(ARGV, 10))
end

-- Totals, not increments: Redis may replay a part of this script after a power cut.
if checksum ~= '' then redis.call('ZADD', receipts, entries, checksum) end
redis.call('ZADD', receipts, entries, receipt)
redis.call('HSET', checkpoint, 'pushed_entries', string.format('%d', entries + 1),
  'pushed_extra', string.format('%d', extra + row_count - 1))
if redis.call('ZREM', receipts, obsolete) == 0 then
  redis.call('ZREMRANGEBYRANK', receipts, 0, -max_receipts - 1)
end
return 'OK'
