"""Values to batch tensors."""
