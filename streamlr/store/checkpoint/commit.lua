-- Store all of a worker's writes, or none. Lua has no rollback, so every check comes first.
-- KEYS: input stream, checkpoint, trouble, state, and then each other key that is written.
-- ARGV: the expected token and stream marker; the two fields of a LastRead; the State, if there is
-- a new one; its channel, and what replaces its opening brace in the message; the lengths of the
-- writes' arguments, if they are concatenated; the expected type of each other key; and the
-- writes' arguments.
-- Returns the length of the input stream, or nil if the model has changed, or a key that has the
-- wrong type.
-- A token or marker of '*' is not checked. The marker '' requires only that the checkpoint exists,
-- and '-' that the input stream is empty.
local input_stream, checkpoint, trouble = KEYS[1], KEYS[2], KEYS[3]
local token, marker, last_read, min_removed, state, channel, prefix, lengths = unpack(ARGV, 1, 8)

local function read_stream_info()
  local reply, info = redis.call('XINFO', 'STREAM', input_stream), {}
  for i = 1, #reply, 2 do info[reply[i]] = reply[i + 1] end
  return info
end

if token ~= '*' and (redis.pcall('HGET', checkpoint, 'token') or '') ~= token then return end
if marker == '' then
  if redis.call('EXISTS', checkpoint) == 0 then return end
elseif marker == '-' then
  if redis.pcall('XLEN', input_stream) ~= 0 then return end
elseif marker ~= '*' and redis.pcall('XINFO', 'CONSUMERS', input_stream, marker).err then
  return
end
if last_read ~= '' and #redis.call('XRANGE', input_stream, last_read, last_read) == 0 then
  local info = read_stream_info()
  if info['entries-added'] - info['length'] < tonumber(min_removed) then return end
end
for i = 5, #KEYS do
  local expected = ARGV[i + 4]
  if expected ~= 'any' then
    local actual = redis.call('TYPE', KEYS[i]).ok
    if actual ~= expected and actual ~= 'none' then return KEYS[i] end
  end
end

local arguments, index = ARGV, #KEYS + 5
if lengths ~= '' then
  local concatenated, offset, sub = ARGV[index], 0, string.sub
  arguments, index = cjson.decode(lengths), 1
  for i = 1, #arguments do
    local last = offset + arguments[i]
    arguments[i], offset = sub(concatenated, offset + 1, last), last
  end
end

-- At maxmemory, a script may continue once it has made a write that cannot use more memory.
redis.call('DEL', trouble)
while arguments[index] do
  local last = index + arguments[index]
  redis.call(unpack(arguments, index + 1, last))
  index = last + 1
end

-- Write the stream's entries-added to the append-only file. Redis can replay a push that a power
-- cut has torn, and one extra entry in that count would be counted as lost.
local length = redis.call('XLEN', input_stream)
if length == 0 and #marker > 1 then
  local info = read_stream_info()
  redis.pcall('XSETID', input_stream, info['last-generated-id'],
    'ENTRIESADDED', info['entries-added'])
end
if state ~= '' then
  redis.call('SET', KEYS[4], state)
  redis.pcall('PUBLISH', channel, prefix == '{' and state or prefix .. string.sub(state, 2))
end
return length
