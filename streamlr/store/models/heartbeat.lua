-- Renew a worker's lease, delete those that have expired, and return the ids of the live workers.
-- The registry has no TTL, since a server at maxmemory may evict a key that has one.
-- KEYS: the registry. ARGV: the worker's id, its lease and report, and the server's time in ms.
-- At maxmemory, a script may continue once it has made a write that cannot use more memory.
redis.call(redis.call('TYPE', KEYS[1]).ok == 'hash' and 'PERSIST' or 'DEL', KEYS[1])
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
local registry, now, live_ids = redis.call('HGETALL', KEYS[1]), tonumber(ARGV[3]), {}
for i = 1, #registry, 2 do
  if tonumber(string.match(registry[i + 1], '^%d+') or 0) < now then
    redis.call('HDEL', KEYS[1], registry[i])
  else
    live_ids[#live_ids + 1] = registry[i]
  end
end
return live_ids
