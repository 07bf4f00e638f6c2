-- Write a model's definition, provided that the stored one is still the one that the caller read.
-- KEYS: input stream, checkpoint.
-- ARGV: the settings and the source that were read; a mode; and the fields and values to set.
--   keep          keep the model's data
--   if-unlearned  only if no worker has committed to the model
--   if-unpushed   only if, in addition, no client has pushed to it
--   if-empty      only if no worker has committed to it and its input stream is empty
-- Returns 'OK', or 'changed' if a condition does not hold.
local input_stream, checkpoint, mode = KEYS[1], KEYS[2], ARGV[3]
local stored = redis.call('HMGET', checkpoint, 'settings', 'source', 'ledger', 'pushed_entries')
if (stored[1] or '') ~= ARGV[1] or (stored[2] or '') ~= ARGV[2] then return 'changed' end
if mode ~= 'keep' and stored[3] then return 'changed' end
if mode == 'if-unpushed' and stored[4] then return 'changed' end
if mode == 'if-empty' and redis.call('XLEN', input_stream) > 0 then return 'changed' end
-- At maxmemory, a script may continue once it has made a write that cannot use more memory.
redis.call('PERSIST', checkpoint)
redis.call('HSET', checkpoint, unpack(ARGV, 4))
return 'OK'
