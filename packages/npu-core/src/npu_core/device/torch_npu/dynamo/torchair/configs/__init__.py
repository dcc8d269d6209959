"""The options of the compiler."""
