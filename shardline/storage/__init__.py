"""Where bytes live: source patterns, files, compression and the cache."""
