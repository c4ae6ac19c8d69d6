"""PostgreSQL by triggers, for roles and hosts that may not read the log."""
