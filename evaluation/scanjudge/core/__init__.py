"""What every layer uses: errors and findings, limits, the settings' base types, and the log."""
