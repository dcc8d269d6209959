"""What runs on the host: launches, autotuners and the driver."""
