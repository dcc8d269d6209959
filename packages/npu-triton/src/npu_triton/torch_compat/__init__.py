"""Every patch of torch, and every import of its private names."""
