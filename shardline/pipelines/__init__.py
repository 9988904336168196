"""Datasets, the plans of their epochs, and the loader that carries the plans out."""
