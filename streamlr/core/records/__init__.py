"""The public data types (settings, observations, States, Events), and input conversion."""
