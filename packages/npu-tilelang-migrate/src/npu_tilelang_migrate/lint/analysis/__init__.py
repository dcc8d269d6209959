"""Facts about a kernel's model that several rules need."""
