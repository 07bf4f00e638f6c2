-- Run commands atomically and return their replies, including error replies.
-- ARGV: for each command, its argument count and then its arguments.
local replies, i = {}, 1
while i <= #ARGV do
  replies[#replies + 1] = redis.pcall(unpack(ARGV, i + 1, i + ARGV[i]))
  i = i + ARGV[i] + 1
end
return replies
