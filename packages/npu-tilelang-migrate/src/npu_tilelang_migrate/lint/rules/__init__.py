"""The built-in rules, one to a file. Each file is found by being here."""
