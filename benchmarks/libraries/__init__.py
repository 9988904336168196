"""One module for each contestant, imported only in that contestant's process.

Each has `DISTRIBUTION`, whose version is reported, and `write(folder, samples, member, count)`, which stores samples
in its own format. A general peer also has `load(folder, batch_size, collate, workers, **settings)`, which returns a
loader whose every pass is a newly shuffled epoch.
"""
