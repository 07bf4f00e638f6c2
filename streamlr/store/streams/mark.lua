-- Mark an input stream with an unused consumer group, which is deleted along with the stream.
-- KEYS: the input stream. ARGV: the prefix of markers, and a new marker.
-- Returns 1 if the marker was created.
if redis.call('TYPE', KEYS[1]).ok ~= 'stream' then return 0 end
for _, group in ipairs(redis.call('XINFO', 'GROUPS', KEYS[1])) do
  if string.sub(group[2], 1, #ARGV[1]) == ARGV[1] then return 0 end
end
-- At maxmemory, a script may continue once it has made a write that cannot use more memory.
redis.call('PERSIST', KEYS[1])
redis.call('XGROUP', 'CREATE', KEYS[1], ARGV[2], '0')
return 1
