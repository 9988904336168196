"""One member's bytes to one value, and back."""
