"""Models under test, the chat back ends, and the cache of their answers."""
