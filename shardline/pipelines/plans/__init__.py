"""Plans: pure functions of the index, the seed, the epoch and the rank that say what each batch holds."""
