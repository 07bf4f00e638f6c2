"""The Redis data model, in four layers: models, checkpoint, streams and schema."""
