-- Store the error that keeps a model from learning, unless the model has been deleted.
-- KEYS: input stream, checkpoint, state, trouble. ARGV: the message.
redis.call('DEL', KEYS[4])
if redis.call('EXISTS', KEYS[1], KEYS[2], KEYS[3]) > 0 then redis.call('SET', KEYS[4], ARGV[1]) end
