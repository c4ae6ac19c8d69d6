"""Glue for frameworks and monitoring. Each module needs the extra of its name."""
