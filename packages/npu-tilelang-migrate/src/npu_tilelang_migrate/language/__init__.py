"""The `T.*` names: how they are declared, and those that all dialects share."""
