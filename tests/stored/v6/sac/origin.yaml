format_version: 6
steps: 120
