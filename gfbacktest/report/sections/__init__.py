"""The sections of a run's page. Each module has `build_section(context)`."""
