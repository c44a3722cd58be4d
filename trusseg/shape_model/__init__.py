"""Statistical shape models of the gland, on plain arrays."""
