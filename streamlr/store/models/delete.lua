-- Delete a model at most once, however often the request is sent.
-- 'prepare' stores a ticket among the model's keys. 'delete' removes them only while it is there.
-- Each mode makes a single write, so the append-only file holds no transaction that could be torn.
-- KEYS: the set of tickets, and then all of the model's keys. ARGV: the mode and the ticket.
if ARGV[1] == 'delete' then
  if redis.pcall('SISMEMBER', KEYS[1], ARGV[2]) == 1 then redis.call('UNLINK', unpack(KEYS)) end
elseif redis.call('EXISTS', unpack(KEYS)) > 0 then
  -- At maxmemory, a script may continue once it has made a write that cannot use more memory.
  redis.call(redis.call('TYPE', KEYS[1]).ok == 'set' and 'PERSIST' or 'DEL', KEYS[1])
  redis.call('SADD', KEYS[1], ARGV[2])
end
