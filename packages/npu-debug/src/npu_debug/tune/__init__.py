"""`npu tune`: runs a script with each configuration, drops the faulty ones, and ranks the rest by modelled time."""
