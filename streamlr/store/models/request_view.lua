-- Request a view from a model's worker, unless the model has been deleted.
-- KEYS: checkpoint, view requests. ARGV: the view's field.
-- At maxmemory, a script may continue once it has made a write that cannot use more memory.
if redis.call('PERSIST', KEYS[1]) + redis.call('EXISTS', KEYS[1]) > 0 then
  redis.call('XADD', KEYS[2], 'MAXLEN', 1000, '*', 'view', ARGV[1])
end
