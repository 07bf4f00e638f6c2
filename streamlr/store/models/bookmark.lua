-- Store a reader's position in a model's events, unless the model has been deleted.
-- KEYS: checkpoint. ARGV: the reader's field, and the id of the last event that it has handled.
-- At maxmemory, a script may continue once it has made a write that cannot use more memory.
if redis.call('PERSIST', KEYS[1]) + redis.call('EXISTS', KEYS[1]) > 0 then
  redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
end
