"""What every layer uses: errors, staging and resuming, tables, threads."""
