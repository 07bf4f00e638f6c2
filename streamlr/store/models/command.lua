-- Enqueue a command in a model's input stream, unless it is already queued or has a result.
-- KEYS: input stream, checkpoint, commands, views.
-- ARGV: the entry's field, the command's id, its body, and the field of its result.
-- Returns 0 if the model does not exist.
local input_stream, checkpoint, commands, views = unpack(KEYS)
local field, id, body, result_field = unpack(ARGV)
if redis.call('EXISTS', input_stream, checkpoint) == 0 then return 0 end
if redis.call('HEXISTS', commands, id) + redis.call('HEXISTS', views, result_field) == 0 then
  -- At maxmemory, a script may continue once it has made a write that cannot use more memory.
  redis.call('PERSIST', input_stream)
  redis.call('XADD', input_stream, '*', field, id)
  redis.call('HSET', commands, id, body)
end
return 1
