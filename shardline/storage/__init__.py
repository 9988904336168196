"""Where bytes live: source patterns, files, buckets, web servers, commands and the cache."""
