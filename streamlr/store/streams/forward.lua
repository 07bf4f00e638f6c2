-- Add an entry to a partition's input stream. Its id is fixed, so a repetition has no effect.
-- KEYS: input stream, checkpoint, commands.
-- ARGV: the id; the row count of a packed entry, or the body of a command; and the entry's fields.
-- Returns 0 if the partition does not exist.
local input_stream, checkpoint, commands = unpack(KEYS)
-- At maxmemory, a script may continue once it has made a write that cannot use more memory.
if redis.call('PERSIST', checkpoint) + redis.call('EXISTS', checkpoint) == 0 then return 0 end
local pushed = redis.call('HMGET', checkpoint, 'pushed_entries', 'pushed_extra')
local entries, extra = (pushed[1] or 0) + 0, (pushed[2] or 0) + 0
local reply = redis.pcall('XADD', input_stream, ARGV[1], unpack(ARGV, 3))
if type(reply) == 'table' and reply.err then
  if not string.find(tostring(reply.err), 'equal or smaller') then return reply end
elseif #ARGV == 4 then
  return 1 + redis.call('HSET', commands, ARGV[4], ARGV[2])
else
  entries, extra = entries + 1, extra + ARGV[2] - 1
end
-- After a repetition too, since WAIT covers only the writes of its own connection.
redis.call('HSET', checkpoint, 'pushed_entries', string.format('%d', entries),
  'pushed_extra', string.format('%d', extra))
return 1
